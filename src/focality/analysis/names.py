"""From what the user typed to a list of targets, each with a short name."""

from collections.abc import Sequence
from pathlib import Path

from focality.analysis.trainer_checkpoints import checkpoint_folders
from focality.models.hub import split_revision
from focality.runs.folder import RunFolder


def name_targets(typed: Sequence[str | Path]) -> dict[str, str]:
    """Each distinct target, with the shortest ending of its path that tells it from the others."""
    targets = [target for each in typed for target in _expand(str(each))]
    by_path = {_as_path(target): target for target in targets}
    parts = {
        target: [part for part in path.parts[1:] if part not in ("checkpoints", "adapters")] or [target]
        for path, target in by_path.items()
    }
    names = {}
    for path, target in by_path.items():
        mine = parts[target]
        length = 2 if path.parent.name in ("checkpoints", "adapters") else 1
        while length < len(mine) and sum(other[-length:] == mine[-length:] for other in parts.values()) > 1:
            length += 1
        names[target] = "/".join(mine[-length:]).removesuffix(".ckpt")
    return names if len(set(names.values())) == len(names) else {target: target for target in names}


def is_run(target: str) -> bool:
    """A stage's adapter also has its run's description. A callback's run may be older than weights beside it."""
    folder = RunFolder(target)
    has_others = (folder.path / "adapter_config.json").exists() or checkpoint_folders(target)
    return folder.has_begun() and not has_others


def _as_path(target: str) -> Path:
    """The slashes of a revision such as refs/pr/1 do not divide its name."""
    model, revision = split_revision(target)
    return Path(f"{model}@{revision.replace('/', '-')}" if revision else target).expanduser().resolve()


def _expand(target: str) -> list[str]:
    """A sweep's folder stands for its runs."""
    sweep = Path(target).expanduser()
    runs = sorted(str(path.parent) for path in sweep.glob("*/run.json")) if (sweep / "multirun.yaml").exists() else []
    return runs or [target]

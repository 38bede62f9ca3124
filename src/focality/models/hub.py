"""Asking the Hugging Face hub for a model's files and revisions. None of this needs torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from focality.errors import InputError, one_line

# transformers reads the first kind that is there.
WEIGHT_FILES = (
    ["model.safetensors"],
    ["model*.safetensors"],
    ["pytorch_model.bin"],
    ["pytorch_model*.bin"],
    ["*.safetensors"],
)


def split_revision(target: str) -> tuple[str, str | None]:
    """A file or a folder may have an @ in its name.

    >>> split_revision("EleutherAI/pythia-160m@step1000")
    ('EleutherAI/pythia-160m', 'step1000')
    """
    name, _, revision = target.partition("@")
    return (name, revision) if name and revision and not Path(target).expanduser().exists() else (target, None)


def revisions(name: str) -> dict[str, str]:
    """The commit of each branch and tag."""
    from huggingface_hub import list_repo_refs

    with _hub_errors(name):
        found = list_repo_refs(name)
    return {each.name: each.target_commit for each in (*found.tags, *found.branches)}


@cache
def weight_files(name: str, commit: str) -> dict[str, int]:
    """The bytes of each file of weights that loading reads, by a name that equal files share."""
    from huggingface_hub import RepoFile, list_repo_tree

    with _hub_errors(name):
        files = [each for each in list_repo_tree(name, revision=commit) if isinstance(each, RepoFile)]
    kinds = ([each for each in files if fnmatchcase(each.path, pattern)] for [pattern] in WEIGHT_FILES)
    return {each.blob_id: each.size for each in next(filter(None, kinds), [])}


def bytes_to_download(commits: Iterable[tuple[str, str]]) -> int:
    """For the weights of these models and commits. The hub is not asked about those that are in its cache."""
    files: dict[tuple[str, str], int] = {}
    for name, commit in commits:
        if not any(any(snapshot(name, commit).glob(pattern)) for [pattern] in WEIGHT_FILES):
            files |= {(name, file): size for file, size in weight_files(name, commit).items()}
    return sum(files.values())


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    with _hub_errors(name):
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))


def snapshot(name: str, revision: str | None, file: str = "config.json") -> Path:
    """The folder in the hub's cache, which is named after its commit."""
    from huggingface_hub import hf_hub_download

    with _hub_errors(name):
        return Path(hf_hub_download(name, file, revision=revision)).parent


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    from httpx2 import TransportError
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    try:
        yield
    except GatedRepoError as error:
        raise InputError(
            f"The model {name} is gated. Ask for access at https://huggingface.co/{name}, then run `hf auth login`."
        ) from error
    except RevisionNotFoundError as error:
        raise InputError(f"The model {name} has no such revision. Its branches are listed on its hub page.") from error
    except ValueError as error:
        raise InputError(f"There is no file or folder {name}, and it is not a model id.") from error
    except (OSError, TransportError) as error:
        reason = one_line(error.__cause__ or error).split(". ")[0]
        raise InputError(f"{name} is not a folder, nor a model that the hub will serve ({reason}).") from error

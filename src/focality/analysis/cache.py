"""Results on disk, under a hash of everything that they depend on."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs

from focality.files import whole

_MEASURING = ("games", "tasks", "models", "probe", "runs", "analysis")


class Cache:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = Path(folder or platformdirs.user_cache_path("focality"))
        # The source itself, since a version number does not change with every fix in a checkout.
        sources = sorted(path for name in _MEASURING for path in (Path(__file__).parents[1] / name).glob("*.py"))
        self._code = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
        self._code.update(repr([version(name) for name in ("transformers", "tokenizers", "peft")]).encode())

    def path(self, *inputs: object) -> Path:
        digest = self._code.copy()
        digest.update(repr(inputs).encode())
        return self._folder / digest.hexdigest()[:32]


def kept(folder: Path, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """An array from the folder, or computed and put there."""
    path = folder / f"{name}.npy"
    if path.exists():
        return np.load(path)
    array = compute()
    with whole(path) as scratch:
        np.save(scratch, array)
    return array

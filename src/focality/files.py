"""Reading users' files, and writing files that appear whole or not at all."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from focality.errors import blaming

SCRATCH_PREFIX = ".writing-"


def read_text(path: Path) -> str:
    with blaming(f"Cannot read {path}", OSError):
        data = path.read_bytes()
    with blaming(f"{path} is not Unicode text; save it as UTF-8", UnicodeError):
        return webencodings.decode(data, "utf-8", errors="strict")[0]


def sha256(path: Path) -> str:
    with blaming(f"Cannot read {path}", OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def free_space(path: Path) -> int:
    """In bytes, on the disk where this path is or will be."""
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or a folder, and move it to `path` once it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=path.parent))
    try:
        yield scratch / path.name
        for written in filter(Path.is_file, scratch.rglob("*")):
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

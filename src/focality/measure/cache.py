"""Results on disk, under a hash of everything that they depend on.

An entry is one file that appears whole, and one that is missing or damaged is computed again. So any number of
processes can share a cache without a lock, and it can be emptied at any time.
"""

import ast
import hashlib
import io
import secrets
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from focality.files import sha256, whole
from focality.journal import Arrays, Journal

SAVE_INTERVAL = 30.0  # seconds of work that a journal holds in memory
_SOURCES: tuple[str, ...] = ("games/*.py", "models/*.py", "probe/*.py", "measure/*.py", "runs/checkpoint.py")
_SOURCES += ("tasks/answers.py", "tasks/markup.py", "tasks/problem.py", "tasks/words.py")
_SOURCES += ("tasks/formula.py", "tasks/task.py", "tasks/wordings.py")
_LIBRARIES = ("numpy", "peft", "tokenizers", "torch", "transformers")
_DAMAGE = OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile


def key_of(*inputs: object) -> str:
    return hashlib.sha256(repr((_code_digest(), inputs)).encode()).hexdigest()[:32]


@cache
def _code_digest() -> str:
    """Of the code that computes results, since a version number does not change with every fix in a checkout."""
    files = sorted(file for pattern in _SOURCES for file in Path(__file__).parents[1].glob(pattern))
    code = [_without_comments(file.read_bytes()) for file in files]
    return hashlib.sha256(repr((code, [version(name) for name in _LIBRARIES])).encode()).hexdigest()


def _without_comments(source: bytes) -> str:
    tree = ast.parse(source)
    scopes: list[ast.Module | ast.ClassDef | ast.FunctionDef] = [tree]
    for scope in scopes:
        if ast.get_docstring(scope, clean=False):
            del scope.body[0]
        scopes += [node for node in scope.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    return ast.dump(tree)


class Cache:
    """Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def read(self, key: str) -> Arrays | None:
        return _read(self._folder / f"{key}.npz") if self._folder else None

    def write(self, key: str, arrays: Arrays) -> None:
        if self._folder:
            _write(self._folder / f"{key}.npz", arrays)

    def remember(self, compute: Callable[[], Arrays], *inputs: object) -> Arrays:
        key = key_of(*inputs)
        if not (found := self.read(key)):
            self.write(key, found := compute())
        return found

    def sha256(self, path: Path) -> str:
        """A large file is hashed again only if it has changed. Its ctime shows that even where its mtime is kept."""
        stat = path.stat()
        if stat.st_size < 2**24:
            return sha256(path)
        stamp = path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return self.remember(lambda: {"sha256": np.array(sha256(path))}, stamp)["sha256"].item()

    @contextmanager
    def journal(self, key: str) -> Iterator[Journal]:
        """For the pieces of one piece of work. They are kept if it fails, and deleted once it is done."""
        if not self._folder:
            yield Journal()
            return
        journal = _DiskJournal(self._folder, key)
        try:
            yield journal
        except BaseException:
            with suppress(OSError):  # a full disk may be the very failure
                journal.save()
            raise
        journal.drop("")


class _DiskJournal(Journal):
    """Pieces can take milliseconds, so they are saved together, in a new file each time."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key
        self._unsaved: dict[str, Arrays] = {}
        self._saved_at = time.monotonic()
        self._files: dict[str, Path] = {}  # where each saved piece is
        self._open: tuple[Path | None, dict[str, Arrays]] = None, {}
        for file in folder.glob(f"{key}-*.npz"):
            if not (pieces := self._pieces_in(file)):
                file.unlink(missing_ok=True)
            self._files |= dict.fromkeys(pieces, file)

    def has(self, name: str) -> bool:
        return name in self._files

    def get(self, name: str) -> Arrays | None:
        return self._pieces_in(self._files[name]).get(name) if self.has(name) else None

    def put(self, name: str, piece: Arrays) -> None:
        self._unsaved[name] = piece
        if time.monotonic() - self._saved_at >= SAVE_INTERVAL:
            self.save()

    def drop(self, prefix: str) -> None:
        self._unsaved = {name: piece for name, piece in self._unsaved.items() if not name.startswith(prefix)}
        before = set(self._files.values())
        self._files = {name: file for name, file in self._files.items() if not name.startswith(prefix)}
        if unused := before - set(self._files.values()):
            self.save()  # the piece that replaces these files must be on disk before they go
        for file in unused:
            file.unlink(missing_ok=True)

    def save(self) -> None:
        if self._unsaved:
            file = self._folder / f"{self._key}-{secrets.token_hex(8)}.npz"
            _write(file, {f"{name}:{k}": array for name, piece in self._unsaved.items() for k, array in piece.items()})
            self._files |= dict.fromkeys(self._unsaved, file)
        self._unsaved, self._saved_at = {}, time.monotonic()

    def _pieces_in(self, file: Path) -> dict[str, Arrays]:
        if self._open[0] != file:
            pieces: dict[str, Arrays] = {}
            for member, array in (_read(file) or {}).items():
                name, _, field = member.rpartition(":")
                pieces.setdefault(name, {})[field] = array
            self._open = file, pieces
        return self._open[1]


def _write(path: Path, arrays: Arrays) -> None:
    with whole(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.comment = str(len(arrays)).encode()  # a damaged index can hide members without any error
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read(path: Path) -> Arrays | None:
    """A member is read whole before it is parsed, so that its checksum is checked."""
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        arrays = {name: np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()}
        if len(arrays) == int(archive.comment):
            return arrays
    return None

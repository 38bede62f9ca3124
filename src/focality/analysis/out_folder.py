"""The folder that an analysis is written to. Only files that an earlier analysis wrote there are ever replaced."""

import json
import secrets
import tempfile
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from focality.errors import InputError, blaming
from focality.files import SCRATCH_PREFIX, sha256, whole

LIST = ".focality-analysis"  # JSON: for each file that an analysis wrote, the SHA-256 values that it may have


class OutFolder:
    def __init__(self, path: Path | None) -> None:
        name = f"{datetime.now():%Y%m%d-%H%M%S}-analysis-{secrets.token_hex(2)}"
        self.path = path.expanduser() if path else Path("outputs", name)
        self._lock = FileLock(self.path / f"{LIST}.lock")

    def require_writable(self, names: Collection[str]) -> None:
        """Before the long work, for the files that it may give."""
        with blaming(f"Cannot write to {self.path}", OSError):
            tempfile.TemporaryFile(dir=next(path for path in (self.path, *self.path.parents) if path.exists())).close()
        if (self.path / LIST).exists():
            with self._lock:
                self._require_free(names)
        else:
            self._require_free(names)

    def scratch(self) -> tempfile.TemporaryDirectory:
        """A place to write the files for `replace_with`."""
        self.path.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self.path)

    def replace_with(self, scratch: Path) -> None:
        """An earlier analysis goes whole, so that none of its tables is mistaken for this one's."""
        new = {file.name: sha256(file) for file in scratch.iterdir()}
        with self._lock:
            old = self._require_free(new)
            # While files are being moved, either version is ours, so a kill leaves a folder that can be used again.
            self._write_list({name: [each[name] for each in (old, new) if name in each] for name in old | new})
            for name in old.keys() - new.keys():
                (self.path / name).unlink()
            for name in new:
                (scratch / name).replace(self.path / name)
            self._write_list({name: [digest] for name, digest in new.items()})

    def _require_free(self, names: Collection[str]) -> dict[str, str]:
        """Gives the digests of the files that are still as an analysis wrote them."""
        listed = {}
        with suppress(OSError, ValueError, TypeError):
            listed = dict(json.loads((self.path / LIST).read_bytes()))
        present = {file.name: sha256(file) for file in self.path.glob("*") if file.name in listed and file.is_file()}
        ours = {name: digest for name, digest in present.items() if digest in listed[name]}
        for name in names:
            if (self.path / name).exists() and name not in ours:
                raise InputError(
                    f"{self.path / name} would be overwritten, and it is not as an analysis wrote it. "
                    "Set another --out, or move the file away."
                )
        return ours

    def _write_list(self, digests: dict[str, list[str]]) -> None:
        with whole(self.path / LIST) as scratch:
            scratch.write_text(json.dumps(digests))

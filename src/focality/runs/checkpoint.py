"""Checkpoints: what was learnt and the optimizer, as tensors and plain values. The base model is only named."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import pandas as pd
import torch

from focality.errors import InputError, blaming
from focality.files import whole
from focality.models.adapters import Adapter
from focality.models.whole_weights import Learnt, WholeWeights
from focality.runs.about import About, NewerFormat
from focality.runs.folder import RunFolder
from focality.runs.frames import from_parquet, to_parquet
from focality.runs.schedule import Moment
from focality.runs.tables import samples_table


@dataclass(frozen=True)
class Checkpoint:
    """It carries its run's description and samples, so it can be analysed wherever it is copied to."""

    adapter: Learnt  # without LoRA, all the weights
    about: About | None = None  # None for an adapter that was trained elsewhere
    moment: Moment = field(default_factory=Moment)
    samples: pd.DataFrame = field(default_factory=lambda: samples_table({}))
    optimizer: dict[str, Any] = field(default_factory=dict)
    precision: dict[str, Any] = field(default_factory=dict)  # the state of float16's gradient scaler
    callbacks: dict[str, Any] = field(default_factory=dict)  # each callback's state, by its `state_key`

    def write(self, path: Path) -> None:
        assert self.about is not None
        content = {
            "about": self.about.model_dump_json(),
            "moment": self.moment._asdict(),
            "samples": bytes_to_tensor(to_parquet(self.samples)),
            "adapter_config": self.adapter.config if isinstance(self.adapter, Adapter) else None,
            "state_dict": self.adapter.weights,
            "optimizer": self.optimizer,
            "precision": self.precision,
            "callbacks": self.callbacks,
        }
        with whole(path) as scratch, scratch.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch reports a full disk as a damaged stream
                raise error.__context__ or error from None

    def write_adapter(self, folder: Path) -> None:
        """A folder for plain PEFT, which also says what the adapter was trained on."""
        assert self.about is not None and isinstance(self.adapter, Adapter)
        with whole(folder) as scratch:
            self.adapter.write(scratch)
            RunFolder(scratch).write_about(self.about)
            RunFolder(scratch).write_samples(self.samples)
            (scratch / "moment.json").write_text(json.dumps(self.moment._asdict()))

    @classmethod
    def read(cls, path: Path) -> Self:
        """A checkpoint file or a PEFT adapter's folder."""
        if not path.exists():
            raise InputError(f"There is no checkpoint or adapter {path}.")
        return cls._read_adapter(path) if path.is_dir() else cls._read_file(path)

    @classmethod
    def read_if_whole(cls, path: Path) -> Self | None:
        try:
            return cls.read(path)
        except NewerFormat:
            raise
        except InputError:
            return None

    @classmethod
    def _read_adapter(cls, path: Path) -> Self:
        adapter, origin = Adapter.read(path), RunFolder(path)
        if not origin.exists():
            return cls(adapter)
        with blaming(f"The adapter {path} is damaged", OSError, ValueError, TypeError):
            moment = Moment(**json.loads((path / "moment.json").read_bytes()))
        return cls(adapter, origin.about(), moment, origin.samples())

    @classmethod
    def _read_file(cls, path: Path) -> Self:
        with path.open("rb") as file:
            _require_checksums(file, path)
            file.seek(0)
            try:
                content = torch.load(file, map_location="cpu", weights_only=True)
                about = About.parse(content["about"], path)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # torch's own message would advise running the file's code
                raise InputError(f"{path} is not a focality checkpoint.") from error
        with blaming(f"The checkpoint {path} is damaged", KeyError, TypeError, ValueError):
            config, weights = content["adapter_config"], content["state_dict"]
            return cls(
                WholeWeights(weights) if config is None else Adapter(config, weights),
                about,
                Moment(**content["moment"]),
                from_parquet(content["samples"].numpy().tobytes()),
                content["optimizer"],
                content["precision"],
                content.get("callbacks", {}),
            )


def bytes_to_tensor(content: bytes) -> torch.Tensor:
    """For a checkpoint, which is to load with `weights_only`."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _require_checksums(file: BinaryIO, path: Path) -> None:
    """Torch writes a zip archive with a checksum for each tensor, and never checks them."""
    try:
        with zipfile.ZipFile(file) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is cut off, damaged or not a checkpoint.") from error
    if damaged:
        raise InputError(f"The checkpoint {path} is damaged: {damaged} does not match its checksum.")

"""Checkpoints: the adapter and the optimizer, as tensors and plain values. The base model is only named."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from focality.errors import InputError, blaming
from focality.files import whole
from focality.models.adapters import Adapter
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.runs.tables import Moment, samples_table


@dataclass(frozen=True)
class Checkpoint:
    """It carries its run's description and samples, so it can be analysed wherever it is copied to."""

    adapter: Adapter
    about: About | None = None  # None for an adapter that was trained elsewhere
    moment: Moment = field(default_factory=Moment)
    samples: pd.DataFrame = field(default_factory=lambda: samples_table({}))
    optimizer: dict[str, Any] = field(default_factory=dict)
    precision: dict[str, Any] = field(default_factory=dict)  # the state of float16's gradient scaler

    def write(self, path: Path) -> None:
        assert self.about is not None
        content = {
            "about": self.about.model_dump_json(),
            "moment": self.moment._asdict(),
            "samples": torch.frombuffer(bytearray(self.samples.to_parquet(compression="zstd")), dtype=torch.uint8),
            "adapter_config": self.adapter.config,
            "state_dict": self.adapter.weights,
            "optimizer": self.optimizer,
            "precision": self.precision,
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)  # torch would report a full disk as a damaged stream
        with whole(path) as scratch:
            scratch.write_bytes(buffer.getbuffer())

    def write_adapter(self, folder: Path) -> None:
        """A folder for plain PEFT, which also says what the adapter was trained on."""
        assert self.about is not None
        with whole(folder) as scratch:
            self.adapter.write(scratch)
            RunFolder(scratch).describe(self.about, self.samples)
            (scratch / "moment.json").write_text(json.dumps(self.moment._asdict()))

    @classmethod
    def read(cls, path: Path) -> Self:
        """A checkpoint file or a PEFT adapter's folder."""
        if not path.exists():
            raise InputError(f"There is no checkpoint or adapter {path}.")
        if path.is_dir():
            adapter, origin = Adapter.read(path), RunFolder(path)
            if not origin.exists():
                return cls(adapter)
            with blaming(f"The adapter {path} is damaged", OSError, ValueError, TypeError):
                moment = Moment(**json.loads((path / "moment.json").read_bytes()))
            return cls(adapter, origin.about(), moment, origin.samples())
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is cut off, or is not a checkpoint.")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            about = About.parse(content["about"], path)
        except InputError:
            raise
        except Exception as error:  # torch's own message would advise running the file's code
            raise InputError(f"{path} is not a focality checkpoint.") from error
        with blaming(f"The checkpoint {path} is damaged", KeyError, TypeError, ValueError):
            return cls(
                Adapter(content["adapter_config"], content["state_dict"]),
                about,
                Moment(**content["moment"]),
                pd.read_parquet(io.BytesIO(content["samples"].numpy().tobytes())),
                content["optimizer"],
                content["precision"],
            )

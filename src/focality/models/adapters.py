"""LoRA adapters as plain values, and putting them on a model."""

import hashlib
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import peft
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor

from focality.errors import InputError, blaming
from focality.models.families import family_of


@dataclass(frozen=True)
class Adapter:
    config: dict[str, Any]  # PEFT's adapter_config.json
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, model: Any) -> Self:
        config = json.loads(json.dumps(model.active_peft_config.to_dict(), default=sorted))
        weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        return cls(config, {name: weight.detach().cpu() for name, weight in weights.items()})

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not any(folder.glob("adapter_model.*")):
            raise InputError(f"{folder} is not a PEFT adapter: it has no adapter_model.safetensors.")
        damage = OSError, ValueError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError
        with blaming(f"The adapter {folder} is cut off or damaged", *damage):
            config = json.loads((folder / "adapter_config.json").read_bytes())
            return cls(config, peft.load_peft_weights(str(folder), device="cpu"))

    def write(self, folder: Path) -> None:
        """As a folder that plain PEFT loads."""
        folder.mkdir()
        (folder / "adapter_config.json").write_text(json.dumps(self.config | {"inference_mode": True}, indent=2))
        (folder / "adapter_model.safetensors").write_bytes(save(self.weights, {"format": "pt"}))

    @property
    def base(self) -> str:
        return self.config.get("base_model_name_or_path") or ""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.config, sort_keys=True).encode() + save(self.weights)).hexdigest()

    def require_base(self, name: str) -> None:
        """Owners and folders differ between copies of one model, so only the last part is compared."""
        if self.base and Path(self.base).name.lower() != Path(name).name.lower():
            raise InputError(f"The adapter was trained on {self.base}, not {name}. Set model.name={self.base}.")

    def attach(self, model: Any, revision: str | None = None) -> Any:
        """The model with this adapter, which is trainable. Every weight must find its place."""
        if self.config.get("peft_type") != "LORA" or self.config.get("megatron_config"):  # it names an import
            raise InputError(f"Only plain LoRA adapters can be loaded, and this is {self.config.get('peft_type')}.")
        misfit = f"The adapter does not fit {model.name_or_path}"
        fields = self.config | {"inference_mode": False, "base_model_name_or_path": None}
        with blaming(misfit, ValueError, TypeError):
            model = peft.get_peft_model(model, peft.PeftConfig.from_peft_type(**fields), revision=revision)
        for name, weight in Adapter.of(model).weights.items():
            if name not in self.weights or self.weights[name].shape != weight.shape:
                raise InputError(f"{misfit}: it has no {name} of shape {tuple(weight.shape)}.")
        if extra := peft.set_peft_model_state_dict(model, dict(self.weights)).unexpected_keys:
            raise InputError(f"{misfit}: there is no place for {extra[0]}.")
        return model


def with_lora(
    model: Any, rank: int, alpha: float, dropout: float, targets: list[str] | None = None, revision: str | None = None
) -> Any:
    """The model with a new adapter in float32, by default on the attention's query and value."""
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        lora_dropout=dropout,
        target_modules=targets or list(family_of(model.config).lora_targets),
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
    )
    with blaming("lora.targets", ValueError):
        return peft.get_peft_model(model, config, revision=revision)

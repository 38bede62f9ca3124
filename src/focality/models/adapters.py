"""LoRA adapters as plain values, and putting them on a model."""

import hashlib
import json
import pickle
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import peft
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from focality.errors import InputError, blaming
from focality.models.module_state import Mode, attributes_replaced, running_states
from focality.models.parts import default_lora_targets, is_linear, other_towers

_CHECKSUM = "focality_sha256"  # in the file's metadata, since safetensors has no checksum of its own
_NO_EFFECT = ("base_model_name_or_path", "revision", "inference_mode", "peft_version")
_HAS_EMBEDDINGS = "focality_has_embeddings"  # set on a model whose adapter brought its own embeddings and head
_WAS = "focality_dtype"  # set on a weight that has been widened
# These starts take a part out of the base weights, at random or by data that is not saved with the adapter.
_UNREPEATABLE = "pissa_niter", "corda", "astra", "loftq", "lora_ga"


@dataclass(frozen=True)
class Adapter:
    config: dict[str, Any]  # PEFT's adapter_config.json
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, model: Any) -> Self:
        config = json.loads(json.dumps(model.active_peft_config.to_dict(), default=sorted))
        weights = peft.get_peft_model_state_dict(model, save_embedding_layers=vars(model).get(_HAS_EMBEDDINGS, False))
        return cls(config, {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()})

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not any(folder.glob("adapter_model.*")):
            raise InputError(f"{folder} is not a PEFT adapter: it has no adapter_model.safetensors.")
        damage = OSError, ValueError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError
        with blaming(f"The adapter {folder} is cut off or damaged", *damage):
            config = json.loads((folder / "adapter_config.json").read_bytes())
            adapter = cls(config, peft.load_peft_weights(str(folder), device="cpu"))
            if (file := folder / "adapter_model.safetensors").exists():
                with safe_open(file, "pt") as stored:
                    written = (stored.metadata() or {}).get(_CHECKSUM)
                if written and written != adapter.checksum:
                    raise ValueError("its weights are not those that were written")
        return adapter

    def write(self, folder: Path) -> None:
        """As a folder that plain PEFT loads."""
        folder.mkdir()
        (folder / "adapter_config.json").write_text(json.dumps(self.config | {"inference_mode": True}, indent=2))
        metadata = {"format": "pt", _CHECKSUM: self.checksum}
        (folder / "adapter_model.safetensors").write_bytes(save(self.weights, metadata))

    @property
    def base(self) -> str:
        return self.config.get("base_model_name_or_path") or ""

    @property
    def checksum(self) -> str:
        return checksum_of(self.weights)

    @property
    def fingerprint(self) -> str:
        """Changes whenever the adapter's effect does."""
        config = {key: value for key, value in self.config.items() if key not in _NO_EFFECT}
        return hashlib.sha256((json.dumps(config, sort_keys=True) + self.checksum).encode()).hexdigest()

    def zeroed(self) -> Self:
        """It changes nothing, like a new one."""
        return type(self)(self.config, {name: torch.zeros_like(weight) for name, weight in self.weights.items()})

    def require_base(self, name: str) -> None:
        """Owners and folders differ between copies of one model, so only the last part is compared."""
        if self.base and Path(self.base).name.lower() != Path(name).name.lower():
            raise InputError(f"The adapter was trained on {self.base}, not {name}. Set model.name={self.base}.")

    def attach(self, model: Any, revision: str | None = None) -> Any:
        """The model with this adapter, which is trainable. Every weight must find its place."""
        if self.config.get("peft_type") != "LORA" or self.config.get("megatron_config"):  # it names an import
            raise InputError(f"Only LoRA adapters can be loaded, and this is {self.config.get('peft_type')}.")
        if str(start := self.config.get("init_lora_weights")).startswith(_UNREPEATABLE):
            raise InputError(
                f"The adapter began with {start}, which changed its base model in a way that cannot be repeated. "
                "Save it as plain LoRA with PEFT's path_initial_model_for_weight_conversion, or merge it."
            )
        has_embeddings = self._make_room_for_embeddings(model)
        fields = self.config | {"inference_mode": False, "base_model_name_or_path": None}
        with blaming(f"The adapter does not fit {model.name_or_path}", ValueError, TypeError, IndexError):
            model = peft.get_peft_model(model, peft.PeftConfig.from_peft_type(**fields), revision=revision)
        vars(model)[_HAS_EMBEDDINGS] = has_embeddings
        for weight in model.parameters():
            if weight.requires_grad:  # PEFT gives whole modules and single tokens the base model's dtype
                _widen(weight, torch.float32)
        self.load_into(model)
        return model

    def _make_room_for_embeddings(self, model: Any) -> bool:
        """An adapter that was trained with added tokens has all the embeddings. True if they replace the base's."""
        embeddings = model.get_input_embeddings()
        path = next(name for name, module in model.named_modules() if module is embeddings)
        saved = {name: weight for name, weight in self.weights.items() if re.fullmatch(_whole_weight(path), name)}
        if not saved:
            return False
        weight = next(iter(saved.values()))
        if len(weight) != len(embeddings.weight):
            self._require_a_head(model)
            with torch.random.fork_rng([]):  # the new rows are drawn, and then replaced
                model.resize_token_embeddings(len(weight), mean_resizing=False)
        is_trained_whole = path.rpartition(".")[2] in (self.config.get("modules_to_save") or ())
        for module in model.get_input_embeddings(), model.get_output_embeddings():
            _widen(module.weight, weight.dtype)
        return not is_trained_whole or len(saved) > 1

    def _require_a_head(self, model: Any) -> None:
        head = model.get_output_embeddings()
        path = next(name for name, module in model.named_modules() if module is head)
        is_saved = any(re.fullmatch(_whole_weight(path), name) for name in self.weights)
        if not is_saved and head.weight is not model.get_input_embeddings().weight:
            raise InputError(
                f"The adapter has embeddings for added tokens, but not their rows of {path}. "
                "Save it with save_embedding_layers=True."
            )

    def load_into(self, model: Any) -> None:
        """Replace the weights of the adapter that the model has."""
        misfit = f"The adapter does not fit {model.name_or_path}"
        places = Adapter.of(model).weights
        for name, weight in places.items():
            if name not in self.weights or self.weights[name].shape != weight.shape:
                raise InputError(f"{misfit}: it has no {name} of shape {tuple(weight.shape)}.")
        unused = peft.set_peft_model_state_dict(model, dict(self.weights)).unexpected_keys
        if extra := [name for name in unused if name not in places]:  # PEFT saves some weights under two names
            raise InputError(f"{misfit}: there is no place for {extra[0]}.")


def checksum_of(weights: dict[str, Tensor]) -> str:
    """Tensor by tensor, so that it does not depend on how a library lays out a file."""
    digest = hashlib.sha256()
    for name, weight in sorted(weights.items()):
        digest.update(repr((name, tuple(weight.shape), weight.dtype)).encode())
        digest.update(weight.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _whole_weight(path: str) -> str:
    """The pattern of the names under which PEFT saves a module's own weight."""
    return rf"base_model\.model\.{re.escape(path)}(\.token_adapter)?(\.base_layer|\.original_module)?\.weight"


def with_one_dtype(model: Any) -> Any:
    """So that its own forward pass runs, though an adapter has widened some of its modules. Nothing is rounded."""
    widened = [weight for name, weight in model.named_parameters() if hasattr(weight, _WAS) and "lora_" not in name]
    if not all(torch.equal(weight.to(getattr(weight, _WAS)), weight) for weight in widened):
        return model.float()
    for weight in widened:
        weight.data = weight.data.to(getattr(weight, _WAS))
    return model


def _widen(weight: Tensor, dtype: torch.dtype) -> None:
    """So that it holds values of this dtype without rounding them."""
    vars(weight).setdefault(_WAS, weight.dtype)
    weight.data = weight.data.to(torch.promote_types(weight.dtype, dtype))


def require_targets(model: nn.Module, targets: list[str]) -> None:
    """PEFT would drop a name that matches nothing, as long as another matches."""
    for target in targets:
        matched = [module for name, module in model.named_modules() if f".{name}".endswith(f".{target}")]
        if not matched or not all(map(_takes_lora, matched)):
            names = dict.fromkeys(
                name.rpartition(".")[2] for name, module in model.named_modules() if _takes_lora(module)
            )
            fault = f"LoRA cannot be put on {target!r}" if matched else f"the model has no module {target!r}"
            raise InputError(f"lora.targets: {fault}. Choose from: {', '.join(names)}.")


def _takes_lora(module: nn.Module) -> bool:
    """Subclasses of Embedding, such as OPT's positions, take other arguments than PEFT passes."""
    return is_linear(module) or type(module) is nn.Embedding


def with_lora(
    model: Any, rank: int, alpha: float, dropout: float, targets: list[str] | None = None, revision: str | None = None
) -> Any:
    """The model with a new adapter in float32, by default on the attention's query and value."""
    require_targets(model, targets or [])
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=alpha,
        lora_dropout=dropout,
        target_modules=targets or default_lora_targets(model),
        exclude_modules="|".join(rf"{re.escape(tower)}\..*" for tower in other_towers(model)) or None,
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
    )
    with blaming("lora.targets", ValueError), ExitStack() as stack:
        # PEFT would round the new adapter to the weights' dtype, so for a moment they pass for float32.
        for module, state in running_states(model.requires_grad_(False), Mode()).items():
            stack.enter_context(attributes_replaced(module, {"_parameters": state["_parameters"]}))
        return peft.get_peft_model(model, config, revision=revision)

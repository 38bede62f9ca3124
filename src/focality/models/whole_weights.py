"""All the weights of a model as plain values: what full fine-tuning learns, in the place of an adapter."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from focality.errors import InputError
from focality.models.adapters import Adapter, checksum_of


@dataclass(frozen=True)
class WholeWeights:
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls({name: weight.detach().to("cpu", copy=True) for name, weight in _tensors(model).items()})

    @property
    def fingerprint(self) -> str:
        return checksum_of(self.weights)

    def attach(self, model: Any, revision: str | None = None) -> Any:
        """The model in float32 with these weights, all of them trainable."""
        self.load_into(model.float().requires_grad_())
        return model

    def load_into(self, model: Any) -> None:
        places = {name: weight.shape for name, weight in _tensors(model).items()}
        found = {name: weight.shape for name, weight in self.weights.items()}
        if misfits := sorted(places.items() ^ found.items()):
            raise InputError(f"The checkpoint does not fit {model.name_or_path}: they differ in {misfits[0][0]}.")
        model.load_state_dict(self.weights, strict=False)


Learnt = Adapter | WholeWeights


def learnt_by(model: Any) -> Learnt:
    return Adapter.of(model) if hasattr(model, "active_peft_config") else WholeWeights.of(model)


def _tensors(model: Any) -> dict[str, Tensor]:
    """Tied weights count once, under their first name."""
    tensors = model.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    return {name: tensor for name, tensor in tensors.items() if first_names[id(tensor)] == name}

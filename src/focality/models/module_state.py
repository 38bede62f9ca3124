"""The state that a model's modules have in our forward passes, and two ways to give it to them that leave no trace.

The tree runs a twin, which has that state for good. Plain batches run the model itself, which has it for a moment.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from focality.models.widening import Widened, widened

_MISSING = object()
_BATCHED_EXPERTS = "auto", "batched_mm", "grouped_mm", "deepgemm", "sonicmoe"  # they would widen all experts at once


class Mode(NamedTuple):
    arithmetic: str = "float32"
    training: bool = False
    packs: bool = False  # the job is long enough to pay for packing the weights
    compiled: bool = False
    stock: bool = False  # with none of our kernels, as the reference of the check

    def dtype(self, model: Any) -> torch.dtype:
        return torch.float64 if self.arithmetic == "float64" or model.dtype == torch.float64 else torch.float32


def running_states(outer: Any, mode: Mode, attention: str | None = None) -> dict[Any, dict[str, Any]]:
    """For each module, the attributes to replace. Of the dropouts only LoRA's is on, and only in training."""
    dtype, configs, states = mode.dtype(outer), dict[int, Any](), {}

    def running(weight: Any) -> Any:
        if weight is None or (mode.training and weight.requires_grad):
            return weight
        if mode.training and weight.ndim == 3 and weight.dtype == dtype:  # or autocast would keep copies of experts
            return nn.Parameter(Widened(weight.detach(), dtype), requires_grad=False)
        return widened(weight, dtype)

    for name, module in outer.named_modules():
        own = vars(module)
        state: dict[str, Any] = {
            "training": mode.training and "lora_dropout" in name,
            "_parameters": {key: running(weight) for key, weight in own["_parameters"].items()},
            "_buffers": {key: widened(buffer, dtype) for key, buffer in own["_buffers"].items()},
        }
        if hasattr(config := own.get("config"), "_attn_implementation"):
            if id(config) not in configs:
                configs[id(config)] = _running_config(config, attention)
            state["config"] = configs[id(config)]
        if "cast_input_dtype_enabled" in own:  # PEFT would round its input to a 16-bit adapter's dtype
            state["cast_input_dtype_enabled"] = False
        if "_original_forward" in own:  # accelerate has wrapped it in autocast
            state["forward"] = own["_original_forward"]
        if "layers_are_rescaled" in own:  # RWKV would change its weights whenever its mode changes
            state["_rescale_layers"] = lambda: None
        states[module] = state
    return states


def _running_config(config: Any, attention: str | None) -> Any:
    config = copy.deepcopy(config)
    for each in config, config.get_text_config():
        each.output_hidden_states = each.output_attentions = each.output_router_logits = False
    if attention:
        config._attn_implementation = attention
    elif "flash" in str(config._attn_implementation):  # it computes in 16 bits
        config._attn_implementation = "eager"
    if config._experts_implementation in _BATCHED_EXPERTS:
        config._experts_implementation = "eager"
    return config


@contextmanager
def attributes_replaced(module: nn.Module, state: dict[str, Any]) -> Iterator[None]:
    own = vars(module)
    before = {name: own.get(name, _MISSING) for name in state}
    own.update(state)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _MISSING:
                del own[name]
            else:
                own[name] = value


def twin_of(module: nn.Module, states: dict[Any, dict[str, Any]]) -> Any:
    """The same classes, hooks and weight tensors, in new module objects that have these states."""
    twin = object.__new__(type(module))
    state = {key: copy.copy(value) if isinstance(value, dict) else value for key, value in vars(module).items()}
    state["_modules"] = {
        name: None if child is None else twin_of(child, states) for name, child in module._modules.items()
    }
    state.pop("_compiled_call_impl", None)
    state |= states[module]
    if "_orig_mod" in state["_modules"]:  # torch.compile's wrapper
        state["forward"] = state["_modules"]["_orig_mod"]
    else:
        state.pop("forward", None)
    vars(twin).update(state)
    return twin


def foreign_forward(outer: nn.Module) -> str | None:
    """The first module whose `forward` has been replaced, as offloading does. It would not call a twin's modules."""
    for name, module in outer.named_modules():
        forward = vars(module).get("_original_forward", vars(module).get("forward"))
        if forward and not _acts_as_its_own(forward, module) and "_orig_mod" not in module._modules:
            return name or type(module).__name__
    return None


def _acts_as_its_own(forward: Any, module: nn.Module) -> bool:
    """Removing an offload leaves the class's own. TRL's trainers put in one that differs only in computing a loss."""
    function = getattr(forward, "__func__", None)
    is_trls = getattr(function, "__globals__", {}).get("__package__") == "trl.trainer"
    return function is type(module).forward or is_trls


def stand_in(module: nn.Module, forward: Callable[..., Any]) -> Any:
    """It has the module's attributes, but this `forward` and no hooks."""
    other = object.__new__(type(module))
    hooks: dict[str, Any] = {
        "_forward_hooks": {},
        "_forward_pre_hooks": {},
        "_compiled_call_impl": None,
        "gradient_checkpointing": False,
    }
    vars(other).update(vars(module) | hooks | {"forward": forward})
    return other

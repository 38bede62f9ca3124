"""Finding the parts of a causal language model. Its weights need no values for that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from focality.errors import InputError
from focality.models.tap_names import COMPONENTS, head_of
from focality.models.tree import common_length

# A block's sublayers are known by their names, or else by those of their classes. Whatever mixes the tokens counts as
# attention, as a recurrence does. Where several match, a tap reads the first that runs.
_ATTENTION = (
    r"(self_|linear_|multi_head_|norm_)?att(n|ention)(_norm)?|mixer|mamba|conv|temporal_block|mlstm_layer",
    r".*(Attention|Mixer)",
)
_MLP = r"(shared_)?mlp|feed_forward|ffn|fc1|intermediate|block_sparse_moe", r".*(MLP|Mlp|Mo[Ee](Block)?|FeedForward)"
_LAST_OF_ATTENTION = r"(o|out|output|c)_proj|dense|wo|out_lin"
_LAST_OF_MLP = r"(down|c)_proj|fc_out|dense_4h_to_h|fc2|w2|wo|lin2|output_linear"
_QUERY_OR_VALUE = r"w?(q|v|query|value)(_b)?(_proj|_lin)?|kv(_b)?_proj|.*qkv.*|query_key_value|c_attn"


class Exceptional(NamedTuple):
    blocks: str | None = None
    attention: str | None = None
    mlp: str | None = None
    lora_targets: tuple[str, ...] = ()


EXCEPTIONS: dict[str, Exceptional] = {}


def register_parts(
    model_type: str,
    *,
    blocks: str | None = None,
    attention: str | None = None,
    mlp: str | None = None,
    lora_targets: Sequence[str] = (),
) -> None:
    """Name the parts of an architecture that are not found, or not as you want them.

    `blocks` is the path from the model to its list of blocks. `attention` and `mlp` are paths from a block.
    """
    EXCEPTIONS[model_type] = Exceptional(blocks, attention, mlp, tuple(lora_targets))


def outer_model(holder: Any) -> Any:
    """The module that is called with tokens: the Hugging Face model, or PEFT's wrapper around it."""
    found = _outermost_models(holder)
    if len(found) > 1:  # as with a frozen reference beside the model that learns
        found = [model for model in found if any(weight.requires_grad for weight in model.parameters())] or found
    if len(found) != 1:
        advice = "several Hugging Face models. Name one with `model=`" if found else "no Hugging Face language model"
        raise InputError(f"{type(holder).__name__} holds {advice}.")
    adapter = getattr(found[0], "active_peft_config", None)
    if adapter and (adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None)):
        raise InputError("Adapters that add or look for tokens, such as prompt tuning, are not supported.")
    return found[0]


def _outermost_models(holder: Any) -> list[Any]:
    if _is_a(holder, "PeftModel") or _is_a(holder, "PreTrainedModel"):
        return [holder]
    found = list(dict.fromkeys(model for child in holder.children() for model in _outermost_models(child)))
    return [model for model in found if not any(other is not model and model in other.modules() for other in found)]


def language_model(holder: Any) -> Any:
    """The Hugging Face model inside any wrappers. PEFT's layers are inside it, so they come along."""
    return next(module for module in outer_model(holder).modules() if _is_a(module, "PreTrainedModel"))


def is_linear(module: Any) -> bool:
    return _is_a(module, "Linear") or _is_a(module, "Conv1D")


def _is_a(module: Any, class_name: str) -> bool:
    """By name, so that this file needs none of the libraries that take seconds to import."""
    return any(base.__name__ == class_name for base in type(module).__mro__)


def uncompiled(module: Any) -> Any:
    return module._modules.get("_orig_mod", module)


@dataclass(frozen=True)
class Parts:
    model_type: str
    blocks: str  # the path from the Hugging Face model to its list of blocks
    sublayers: dict[str, list[list[str]]]  # for a tap and each block, the paths from it whose input is read
    outputs: dict[str, list[str]]  # for a tap and each block, the path whose output is read
    heads: int  # in each block; 0 if they are not known
    layers: int
    max_length: int
    rescales_positions: bool  # by the length of its input, which in a pack is that of the longest row
    width: int
    vocabulary: int  # rows of the embeddings
    block_weights: int  # that one token is multiplied by, in all blocks
    head_weights: int  # 0 if it predicts no tokens, as a classifier does not

    @classmethod
    def of(cls, holder: Any) -> Self:
        model = language_model(holder)
        config, named = model.config.get_text_config(decoder=True), _exception(model)
        path = named.blocks or _find_blocks(model)
        if not _is_a(_submodule(model, path), "ModuleList"):
            raise InputError(f"register_parts names {path!r} as the blocks, but that is not a ModuleList.")
        blocks = [uncompiled(block) for block in model.get_submodule(path)]
        sublayers = {
            "attention_input": [_sublayers(block, named.attention, *_ATTENTION) for block in blocks],
            "mlp_input": [_sublayers(block, named.mlp, *_MLP) for block in blocks],
        }
        outputs = {
            "attention_output": list(map(_attention_output, blocks, sublayers["attention_input"])),
            "mlp_output": list(map(_mlp_output, blocks, sublayers["mlp_input"])),
        }
        limit = getattr(config, "max_position_embeddings", None) or 0
        embeddings = next(model.get_input_embeddings().parameters())
        return cls(
            model_type=model.config.model_type,
            blocks=path,
            sublayers={tap: paths for tap, paths in sublayers.items() if all(paths)},
            outputs={tap: paths for tap, paths in outputs.items() if all(paths)},
            heads=_heads(blocks, outputs["attention_output"], config),
            layers=len(blocks),
            max_length=limit if limit > 0 else 2**31,
            rescales_positions=bool(re.search("longrope|dynamic", str(getattr(config, "rope_parameters", "")))),
            width=getattr(config, "hidden_size", embeddings.shape[-1]),
            vocabulary=len(embeddings),
            block_weights=sum(_active_weights(block, config) for block in blocks),
            head_weights=embeddings.numel() * (model.can_generate() or model.get_output_embeddings() is not None),
        )

    @property
    def taps(self) -> list[str]:
        """Those of the whole stream that every block has."""
        return [*self.sublayers, "residual"]

    def require_head(self) -> None:
        if not self.head_weights:
            raise InputError(f"This {self.model_type} model has no head to predict tokens with.")

    def require_tap(self, tap: str) -> None:
        if tap in ("output", "lens"):
            self.require_head()
        head, available = head_of(tap) or 0, [*self.taps, *self.outputs]
        if head > self.heads or ((tap.endswith("_input") or tap in COMPONENTS) and tap not in available):
            heads = f", head_1 to head_{self.heads}" if self.heads else ""
            raise InputError(
                f"This {self.model_type} model has no tap {tap}, since no such part was found in some of its "
                f"blocks. Choose from: {', '.join(available)}{heads}."
            )

    def require_token(self, token: int) -> None:
        if token >= self.vocabulary:
            raise InputError(
                f"The tokenizer gives the token {token}, and the model has only {self.vocabulary} embeddings. "
                "Is it this model's tokenizer?"
            )

    def require_length(self, tokens: int) -> None:
        if tokens > self.max_length:
            raise InputError(f"A prompt is too long: it needs {tokens} tokens, and the model takes {self.max_length}.")


def default_lora_targets(model: Any) -> list[str]:
    """The attention's query and value, or the matrix that holds them. Without any, the sublayer's first matrix."""
    if named := _exception(model).lora_targets:
        return list(named)
    parts = Parts.of(model)
    blocks = model.get_submodule(parts.blocks)
    found: list[str] = []  # paths from a block
    for block, paths in zip(blocks, parts.sublayers.get("attention_input", ()), strict=False):
        for path in paths:
            found += [f"{path}.{name}" for name in _query_and_value(block.get_submodule(path))]
    if not found:
        raise InputError(f"No attention was found in this {parts.model_type} model. Name its modules in lora.targets.")
    # A bare name is the usual way to write it, but it may also stand for a cross-attention's, which text never runs.
    others = {_bare(name) for name, _ in blocks.named_modules() if not name.endswith(tuple(found))}
    return list(dict.fromkeys(path if _bare(path) in others else _bare(path) for path in found))


def _bare(path: str) -> str:
    return path.rpartition(".")[2]


def _query_and_value(sublayer: Any) -> list[str]:
    matrices = [name for name, module in sublayer.named_modules() if is_linear(module)]
    matching = [name for name in matrices if re.fullmatch(_QUERY_OR_VALUE, _bare(name))]
    nearest = min((name.count(".") for name in matching), default=0)
    return [name for name in matching if name.count(".") == nearest] or matrices[:1]


def other_towers(model: Any) -> list[str]:
    """The paths of a multimodal model's encoders, which text does not pass through."""
    blocks = Parts.of(model).blocks
    inner = [name for name, module in model.named_modules() if name and _is_a(module, "PreTrainedModel")]
    return [name for name in inner if not blocks.startswith(f"{name}.")]


def _exception(model: Any) -> Exceptional:
    return EXCEPTIONS.get(model.config.model_type, Exceptional())


def _submodule(module: Any, path: str) -> Any:
    try:
        return module.get_submodule(path)
    except AttributeError as error:
        raise InputError(f"register_parts names {path!r}, but {error}.") from error


def _find_blocks(model: Any) -> str:
    """The list of modules that is nearest to the text's embeddings, has the configured length, and is outermost."""
    embeddings = model.get_input_embeddings()
    lists = {
        name: sum(weight.numel() for weight in module.parameters())
        for name, module in model.named_modules()
        if _is_a(module, "ModuleList") and len(module) and not re.search(r"\.\d", name)
    }
    if not lists:
        raise InputError(
            f"No list of blocks was found in {type(model).__name__}. Name it with focality.register_parts."
        )
    home = next(name for name, module in model.named_modules() if module is embeddings).split(".")
    depth = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", None)

    def likelihood(path: str) -> tuple[int, bool, int, int]:
        nearness = common_length(home, path.split("."))
        return nearness, len(model.get_submodule(path)) == depth, -path.count("."), lists[path]

    return max(lists, key=likelihood)


def _sublayers(block: Any, named: str | None, name_pattern: str, class_pattern: str) -> list[str]:
    if named:
        _submodule(block, named)
        return [named]
    children = {name: uncompiled(child) for name, child in block.named_children()}
    by_name = [name for name in children if re.fullmatch(name_pattern, name)]
    return by_name or [name for name, child in children.items() if re.fullmatch(class_pattern, type(child).__name__)]


def _attention_output(block: Any, sublayers: list[str]) -> str:
    """Its last matrix, since some sublayers add the stream to their output. Empty unless there is just one."""
    inner = [f"{path}.{name}" for path in sublayers for name, _ in block.get_submodule(path).named_modules()]
    found = [path for path in inner if re.fullmatch(_LAST_OF_ATTENTION, _bare(path))]
    return found[0] if len(found) == 1 else ""


def _mlp_output(block: Any, sublayers: list[str]) -> str:
    """The same. Experts have no one last matrix, so there it is the sublayer itself."""
    if sublayers == ["fc1"]:
        return "fc2"
    if len(sublayers) != 1 or any("expert" in name for name, _ in block.named_children()):
        return ""
    [path] = sublayers
    children = [name for name, _ in uncompiled(block.get_submodule(path)).named_children()]
    if any("expert" in name for name in children):
        return path
    return next((f"{path}.{name}" for name in children if re.fullmatch(_LAST_OF_MLP, name)), "")


def _heads(blocks: Sequence[Any], projections: list[str], config: Any) -> int:
    """A recurrence has a last matrix too, but not the heads that the configuration counts."""
    count = getattr(config, "num_attention_heads", None)
    if not isinstance(count, int) or not all(projections):
        return 0
    owners = [block.get_submodule(path.rpartition(".")[0]) for block, path in zip(blocks, projections, strict=True)]
    names = [type(uncompiled(owner)).__name__ for owner in owners]
    widths = {
        getattr(block.get_submodule(path), "in_features", count)
        for block, path in zip(blocks, projections, strict=True)
    }
    is_alike = len(widths) == 1 and widths.pop() % count == 0
    return count if is_alike and all("Attention" in name and "Linear" not in name for name in names) else 0


def _active_weights(block: Any, config: Any) -> int:
    """A stack of experts is one tensor, of which a token uses a few matrices."""
    chosen = getattr(config, "num_experts_per_tok", None)
    total = 0
    for name, weight in block.named_parameters():
        is_stack = isinstance(chosen, int) and weight.ndim == 3 and "expert" in name
        total += weight[0].numel() * chosen if is_stack else weight.numel()
    return total

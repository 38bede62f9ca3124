"""All that differs between architectures, and between published models."""

from dataclasses import dataclass, field
from typing import Any

from focality.errors import InputError


@dataclass(frozen=True)
class Family:
    blocks: str  # path from the base model to its list of blocks
    attention_norm: str  # paths from a block
    mlp_norm: str
    lora_targets: tuple[str, ...]
    after_blocks: tuple[str, ...]  # paths from the base model to what lies between the last block and the head
    parallel: bool = False  # the MLP reads the block's input, not the attention's output


_LLAMA = Family("layers", "input_layernorm", "post_attention_layernorm", ("q_proj", "v_proj"), ("norm",))
_OPT_END = ("decoder.final_layer_norm", "decoder.project_out")  # a model has one of them
FAMILIES = {
    "opt": Family("decoder.layers", "self_attn_layer_norm", "final_layer_norm", ("q_proj", "v_proj"), _OPT_END),
    "gptj": Family("h", "ln_1", "ln_1", ("q_proj", "v_proj"), ("ln_f",), parallel=True),
    "gpt2": Family("h", "ln_1", "ln_2", ("c_attn",), ("ln_f",)),
    "gpt_neox": Family(
        "layers", "input_layernorm", "post_attention_layernorm", ("query_key_value",), ("final_layer_norm",)
    ),
    "llama": _LLAMA,
    "qwen2": _LLAMA,
}


def family_of(config: Any) -> Family:
    if config.model_type not in FAMILIES:
        raise InputError(
            f"The architecture {config.model_type!r} is not supported; these are: {', '.join(FAMILIES)}. "
            "To add it, give it a row in FAMILIES, in focality/models/families.py."
        )
    return FAMILIES[config.model_type]


def tap_site(config: Any, tap: str) -> tuple[str, bool]:
    """The path from a block to the module to read, and whether to read its output rather than its input."""
    family = family_of(config)
    if tap in ("residual", "lens"):
        return "", True
    if not getattr(config, "do_layer_norm_before", True):  # OPT-350m norms after each sublayer
        return (family.attention_norm, True) if tap == "mlp_input" else ("", False)
    return (family.mlp_norm if tap == "mlp_input" else family.attention_norm), True


def first_layer_is_blind(config: Any, tap: str) -> bool:
    """Whether the tap of layer 1 comes before any attention, and so sees the last token alone."""
    parallel = getattr(config, "use_parallel_residual", family_of(config).parallel)
    return tap == "attention_input" or (tap == "mlp_input" and parallel)


def max_length(config: Any) -> int:
    """The packed attention knows no sliding window, so a row must fit in one."""
    return min(config.max_position_embeddings, getattr(config, "sliding_window", None) or 2**31)


def require_length(config: Any, tokens: int) -> None:
    if tokens > (limit := max_length(config)):
        raise InputError(f"A prompt is too long: it needs {tokens} tokens, and the model takes {limit}.")


@dataclass(frozen=True)
class Published:
    """One of the paper's models: its mask token (Appendix B) and accuracy (Table 1)."""

    mask: str | None = None
    accuracy: dict[str, float] = field(default_factory=dict)
    revision: str | None = None


_PUBLISHED = {
    "facebook/opt-1.3b": Published("</s>", {"one": 0.067, "two": 0.053}),
    # The main branch is in float32, too large for a 24 GB card.
    "eleutherai/gpt-j-6b": Published("<|endoftext|>", {"one": 0.280, "two": 0.091}, revision="float16"),
    "meta-llama/llama-2-7b-hf": Published("<unk>", {"one": 0.777, "two": 0.178}),
    "codellama/codellama-7b-hf": Published("<unk>", {"one": 0.750, "two": 0.138}),
    "mathllms/mathcoder-l-7b": Published("<unk>", {"one": 0.780, "two": 0.126}),
    "mathllms/mathcoder-cl-7b": Published("<unk>", {"one": 0.707, "two": 0.127}),
    "eleutherai/llemma_7b": Published("<unk>", {"one": 0.881, "two": 0.222}),
}


def published(name: str) -> Published:
    """Looked up by id, so that one model's choices never carry over to another."""
    return _PUBLISHED.get(name.lower(), Published())

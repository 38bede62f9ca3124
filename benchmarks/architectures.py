"""A tiny random model of any causal architecture in transformers, made by shrinking its default configuration."""

import inspect
import re
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ARCHITECTURES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
LAYERS, WINDOW = 4, 5  # the window is shorter than the prompts
MAX_WEIGHTS = 5e7

# A setting takes the value of the first pattern that its whole name matches.
_SIZES = {
    r"vocab_size.*": 720,
    r"hidden_size|d_model|n_embd|embed_dim|emb_dim|dim|word_embed_proj_dim|embedding_(size|dim)|lru_width": 32,
    r"(num_|n_|decoder_|encoder_|num_decoder_|num_hidden_)layers?|num_blocks": LAYERS,
    r"num_key_value_heads|num_kv_heads|linear_num_key_heads": 2,
    r"(num_|n_|num_attention_|..coder_attention_|attention_|num_decoder_attention_|linear_num_value_)heads?": 4,
    r".*head_dim|kv_channels|d_head|dim_head|.*_lora_rank|hidden_size_per_layer_input": 8,
    r"rotary_dim": 4,
    r".*intermediate_size.*|.*ffn_dim|ffn_hidden_size|dff|d_inner|d_ff|dim_ff|n_inner": 48,
    r"num_experts_per_tok|moe_k|moe_topk|top_k_experts": 2,
    r"num_(local_|routed_)?experts|n_routed_experts|moe_num_experts|zero_expert_num": 4,
    r"n_groups?|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions": 96,
    r"sliding_window(_size)?|window_size|attention_chunk_size|attention_window_size": WINDOW,
    r"state_size|mamba_d_state|ssm_state_size|mamba_d_head|(mamba_)?chunk_size": 8,
    r"mamba_n_heads|mamba_num_heads": 8,
    r"num_kv_shared_layers": 0,
    r"initializer_range|init_std": 0.2,
    r"pad_token_id": 1,
    r"[be]os_token_id|decoder_start_token_id": 2,
}
_CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}  # low enough to matter
_MOE = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
# What the patterns leave inconsistent, or what a default leaves out.
_OWN: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "deepseek_v2": _MOE,
    "dots1": _MOE,
    "falcon_h1": {"mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": 8},
    "nemotron": {"num_key_value_heads": 2},
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_config(model_type: str) -> Any:
    return _shrunk(CONFIG_MAPPING[model_type]())


def _shrunk(default: Any) -> Any:
    settings: dict[str, Any] = {}
    for name in inspect.signature(type(default)).parameters:
        value = vars(default).get(name)
        size = next((size for pattern, size in _SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(value, PreTrainedConfig):
            settings[name] = _shrunk(value)
        elif size is not None and type(value) in (int, float):
            settings[name] = size
        elif name == "layer_types" and value:  # each kind of layer occurs
            settings[name] = (list(dict.fromkeys(value)) * LAYERS)[:LAYERS]
        elif name in _CAPS and value:
            settings[name] = _CAPS[name]
        elif name == "is_decoder":
            settings[name] = True
    if "kv_lora_rank" in settings:  # latent attention has a key for every head
        settings["num_key_value_heads"] = 4
    return type(default)(**settings | _OWN.get(default.model_type, {}))


def tiny_model(config: Any, seed: int = 0, **options: Any) -> Any:
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).num_parameters()
    if weights > MAX_WEIGHTS:
        raise ValueError(f"it still has {weights:,} weights")
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, **options).eval()
    with torch.no_grad():  # norms, biases and some routers start as 1 or 0, which would hide a mix-up
        for weight in model.parameters():
            if weight.ndim == 1 or not weight.any():
                weight += 0.2 * torch.randn_like(weight)
    return model

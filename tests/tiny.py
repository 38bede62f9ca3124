"""Tiny random models of the real classes, and tokenizers that behave like OPT's and Llama's."""

import copy
from functools import cache

import peft
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from focality import load_task
from focality.tasks.sampling import held_out

_SHAPE = {"vocab_size": 720, "max_position_embeddings": 96, "initializer_range": 0.2}
_WIDTH = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
_OPT = {**_SHAPE, **_WIDTH, "ffn_dim": 48, "init_std": 0.2}
_GATED = {**_SHAPE, **_WIDTH, "intermediate_size": 48, "num_key_value_heads": 2, "attention_dropout": 0.1}
CONFIGS = {
    "opt": lambda: hf.OPTConfig(**_OPT),
    "opt-350m": lambda: hf.OPTConfig(**_OPT, do_layer_norm_before=False, word_embed_proj_dim=16),
    "gptj": lambda: hf.GPTJConfig(**_SHAPE, **_WIDTH, rotary_dim=4, resid_pdrop=0.1),
    "gpt2": lambda: hf.GPT2Config(**_SHAPE, **_WIDTH),
    "neox": lambda: hf.GPTNeoXConfig(**_SHAPE, **_WIDTH, intermediate_size=48, hidden_dropout=0.1),
    "neox-serial": lambda: hf.GPTNeoXConfig(**_SHAPE, **_WIDTH, intermediate_size=48, use_parallel_residual=False),
    "llama": lambda: hf.LlamaConfig(**_GATED),
    "qwen2": lambda: hf.Qwen2Config(**_GATED),
}


@cache
def tokenizer(kind="opt"):
    texts = [f"{p.text} {p.answer} _" for task in ("one", "two") for p in held_out(load_task(task), 5)]
    backend = Tokenizer(models.BPE(unk_token="<unk>" if kind == "llama" else None))
    if kind == "llama":  # a lone ▁ before each number, which is split into digits
        special, start, names = ["<unk>", "<s>", "</s>"], ("<s>", 1), {"unk_token": "<unk>"}
        splits = [pre_tokenizers.Metaspace(), pre_tokenizers.Digits(True), pre_tokenizers.Punctuation()]
        backend.pre_tokenizer, backend.decoder, alphabet = (pre_tokenizers.Sequence(splits), decoders.Metaspace(), [])
    else:  # the start, end and mask tokens are all id 2
        special, start, names = (["<s>", "<pad>", "</s>"], ("</s>", 2), {"unk_token": "</s>", "pad_token": "<pad>"})
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = processors.TemplateProcessing(f"{start[0]} $A", special_tokens=[start])
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=start[0], eos_token="</s>", **names)


def model(family="opt", seed=0, **options):
    torch.manual_seed(seed)
    made = hf.AutoModelForCausalLM.from_config(CONFIGS[family](), **options).eval()
    with torch.no_grad():  # norms and biases start as 1 and 0, which would hide a mix-up between them
        for weight in (weight for weight in made.parameters() if weight.ndim == 1):
            weight += 0.2 * torch.randn_like(weight)
    return made


def adapted(base, dropout=0.5):
    """With an adapter that changes the model, as a new one does not."""
    conv = base.config.model_type == "gpt2"
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=4, lora_dropout=dropout, init_lora_weights=False, fan_in_fan_out=conv
    )
    return peft.get_peft_model(base, config)


def save(folder, family="opt", seed=0, dtype=torch.float32):
    model(family, seed).to(dtype).save_pretrained(folder)
    tokenizer("llama" if family == "llama" else "opt").save_pretrained(folder)
    return folder


CHAT_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content | trim }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@cache
def chat_tokenizer():
    made = copy.deepcopy(tokenizer())
    made.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>", "ASK"]})
    made.chat_template = CHAT_TEMPLATE
    return made

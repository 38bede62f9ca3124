"""Today's architectures on the tree, and those that need plain batches. benchmarks/sweep.py runs all of them."""

import copy

import numpy as np
import pytest
import torch
import transformers as hf
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import reference
from benchmarks.architectures import tiny_config, tiny_model
from benchmarks.generation import generate, ours
from benchmarks.sweep import attempt
from focality import InputError, Method, Probe, Problem, load_task, register_parts
from focality.models import parts
from focality.models.adapters import with_lora
from focality.models.widening import Widened
from focality.probe.method import TAPS
from focality.tasks.sampling import held_out
from tests import tiny
from tests.test_probe import PROMPTS, assert_agree, exact
from tests.test_training import assert_trains_like, batch, for_training

ON_THE_TREE = "qwen3 qwen3_moe gemma2 gemma3_text gemma3 mistral mixtral olmo2 olmo3 phi phi3 gpt_oss cohere granite"
COMMON = pytest.mark.parametrize("name", ON_THE_TREE.split())
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def adapted(name, dtype=torch.float32):
    """Its window, if it has one, is shorter than the prompts, and its caps are low."""
    model = with_lora(tiny_model(tiny_config(name), experts_implementation="eager").to(dtype), 4, 8, 0)
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data.normal_(std=0.1)
    return model.eval()


@COMMON
@DTYPES
def test_the_probe_and_the_answers_are_on_the_tree_and_equal_the_stock_models(name, dtype):
    model, tokenizer = adapted(name, dtype), tiny.tokenizer()
    probe = Probe(model, tokenizer)
    for tap, games in zip(TAPS, probe.compare(PROMPTS, [Method(tap) for tap in TAPS]), strict=True):
        assert_agree(games, exact(model, tokenizer, tap=tap), 1e-4)
    assert probe.route.path == "tree" and 0 <= probe.route.difference < 3e-5

    stock = copy.deepcopy(model).float()
    texts = [problem.text for problem in held_out(load_task("one"), 1)[::3]]
    stock.generation_config.suppress_tokens = None
    assert [answer.replace("<s>", "").replace("<pad>", "") for answer in ours(model, tokenizer, texts)] == generate(
        stock, tokenizer, texts, 1
    )


@COMMON
def test_the_lens_has_the_models_own_norm_scale_and_cap(name):
    model, tokenizer = adapted(name), tiny.tokenizer()
    problems = [Problem("What is 3 plus 4? It is", 7), Problem("What is 3 plus 4? It is", 7, contrast=8)]
    alone, contrasted = (Probe(model, tokenizer, score="answer_log_odds")([problem])[0] for problem in problems)
    rows = reference.all_rows(reference.encode_prompts(tokenizer, problems[:1])[0], 2)
    seven, eight = tokenizer.encode(" 7 8", add_special_tokens=False)
    blocks = model.get_base_model().base_model.get_submodule(reference.BLOCKS.get(name, "layers"))
    outputs = []
    with torch.no_grad():
        with blocks[1].register_forward_hook(lambda _, __, output: outputs.append(output)):
            model(rows)
        with blocks[-1].register_forward_hook(lambda *_: outputs[0]):
            logits = model(rows).logits[:, -1].double()
    odds, gap = logits.log_softmax(1)[:, seven].exp().logit(), logits[:, seven] - logits[:, eight]
    np.testing.assert_allclose(alone.scores[1], odds - odds[0], atol=1e-4)
    np.testing.assert_allclose(contrasted.scores[1], gap - gap[0], atol=1e-4)


@COMMON
@DTYPES
def test_training_is_on_the_tree_and_equals_a_plain_loop(name, dtype):
    model = adapted(name, dtype)
    assert assert_trains_like(copy.deepcopy(model).float(), model, tolerance=2e-3).route.path == "tree"


@pytest.mark.parametrize("recompute", [False, True])
def test_a_hybrid_trains_in_plain_batches(recompute, capsys):
    model = adapted("lfm2", torch.bfloat16)
    module = assert_trains_like(copy.deepcopy(model).float(), model, recompute=recompute, tolerance=2e-3)
    assert module.route.path == "plain"
    assert "Training runs in plain batches and takes about" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        *((name, "plain") for name in ("qwen3_next", "mamba", "bloom", "gpt_neo", "xglm")),
        *((name, "tree") for name in ("llama4_text", "gemma3n_text", "deepseek_v3", "gemma4_unified")),
        *((name, "refused") for name in ("xlnet", "xlm", "hrm_text")),
    ],
)
def test_unusual_architectures_are_right_or_refused(name, outcome):
    found, detail = attempt(name, torch.bfloat16)
    assert found == outcome, detail


class Largest(TorchDispatchMode):
    """The most values in any float32 tensor that is made."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if Widened in types:
            return NotImplemented  # it is seen again, as what Widened does
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.dtype == torch.float32:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "llama4_text"])
@pytest.mark.parametrize("path", ["tree", "plain"])
def test_16_bit_experts_are_widened_one_at_a_time_and_not_kept_for_the_backward_pass(name, path):
    config = tiny_config(name)
    config.hidden_size = config.intermediate_size = 512
    model = with_lora(tiny_model(config).bfloat16(), 2, 4, 0)
    if path == "plain":
        model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.cumsum(1))
    one_expert, saved = 2 * 512 * 512, []
    probe = Probe(model, tiny.tokenizer())
    with Largest() as largest:
        probe(["3 plus 4"])
    assert probe.route.path == path and largest.size == one_expert

    forward, some = for_training(model), batch()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        forward.hidden(some.rows[:2], None).sum().backward()
    assert 0 < max(tensor.numel() for tensor in saved if not isinstance(tensor, Widened)) < one_expert / 2


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("gpt2", {"c_attn"}),
        ("gpt_neox", {"query_key_value"}),
        *((name, {"q_proj", "v_proj"}) for name in ("opt", "gptj", "llama", "gemma3", "mixtral")),
        ("phi3", {"qkv_proj"}),
        ("deepseek_v3", {"q_b_proj", "kv_b_proj"}),
        ("mamba", {"in_proj"}),
        ("bart", {"self_attn.q_proj", "self_attn.v_proj"}),
    ],
)
def test_loras_default_targets_are_found_and_all_get_a_gradient(name, targets):
    model = with_lora(tiny_model(tiny_config(name)), 2, 4, 0)
    assert model.active_peft_config.target_modules == targets
    model(input_ids=torch.tensor([[5, 6, 7]]), use_cache=False).logits.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_a_model_without_mlps_is_read_at_its_blocks_outputs():
    model = tiny_model(tiny_config("mamba"))
    assert Probe(model, tiny.tokenizer()).method.tap == "residual"
    with pytest.raises(InputError, match=r"no tap mlp_input.*attention_input, residual"):
        Probe(model, tiny.tokenizer(), "mlp_input")


def test_a_user_names_the_parts_that_are_not_found(monkeypatch):
    monkeypatch.setattr(parts, "EXCEPTIONS", {})
    model, tokenizer = tiny.model("opt"), tiny.tokenizer()
    register_parts("opt", mlp="self_attn", lora_targets=["fc2"])
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer, tap="attention_input"))
    assert with_lora(tiny.model("opt"), 2, 4, 0).active_peft_config.target_modules == {"fc2"}
    register_parts("opt", blocks="model.h")
    with pytest.raises(InputError, match=r"register_parts names 'model\.h'"):
        Probe(model, tokenizer)


def test_models_that_predict_no_next_token_are_refused():
    with pytest.raises(InputError, match="no head"):
        Probe(tiny.model("llama").model, tiny.tokenizer(), score="log_odds")(PROMPTS)
    config = tiny_config("bert")
    config.is_decoder = False
    with pytest.raises(InputError, match="not causal"):
        Probe(hf.BertForMaskedLM(config), tiny.tokenizer())(PROMPTS)


@pytest.mark.parametrize("kind", [hf.LlamaModel, hf.LlamaForSequenceClassification])
def test_features_need_no_head(kind):
    model = kind(tiny.CONFIGS["llama"]())
    assert_agree(Probe(model, tiny.tokenizer())(PROMPTS), exact(model, tiny.tokenizer()))

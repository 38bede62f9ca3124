"""Models and adapters as people save them, through `load_model` and the commands."""

import copy
import json
import shutil

import pandas as pd
import peft
import pytest
import sentencepiece
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import FP4_VALUES

from benchmarks.architectures import tiny_config, tiny_model
from focality import InputError, Probe, load_model, load_run, load_task
from focality.models.adapters import Adapter
from focality.runs.checkpoint import Checkpoint
from focality.tasks.sampling import held_out
from tests import commands, tiny
from tests.mock_hub import MockHub
from tests.test_probe import PROMPTS, assert_agree, exact

IDS = torch.tensor([[2, 300, 41, 77]])
SHORT = "--templates=add_5", "--count=1"


def trained(base, **options):
    """An adapter on the model in this folder, with every trainable weight moved."""
    model = hf.AutoModelForCausalLM.from_pretrained(base) if not isinstance(base, torch.nn.Module) else base
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=4, **options))
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.data += 0.1 * torch.randn_like(weight)
    return model.eval()


def assert_same(model, expected):
    ours, theirs = (copy.deepcopy(each).float()(IDS).logits for each in (model, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_load_model_takes_every_kind_of_target(opt, finished):
    stages = [stage.name for stage in load_run(finished).about.stages]
    base = hf.AutoModelForCausalLM.from_pretrained(opt)
    last = peft.PeftModel.from_pretrained(copy.deepcopy(base), finished / "adapters" / stages[-1])
    checkpoint = max(finished.glob("checkpoints/*"))
    for target, expected in (
        (opt, base),
        (finished, last),
        (checkpoint, last),
        (finished / "adapters" / stages[-1], last),
    ):
        model, tokenizer = load_model(target)
        assert_same(model, expected)
        assert tokenizer.encode("7 is") == tiny.tokenizer().encode("7 is")
        assert not any(module.training for module in model.modules())


def test_a_run_without_its_last_weights_is_not_loaded_as_an_earlier_epoch(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    max(run.glob("checkpoints/*")).unlink()
    shutil.rmtree(run / "adapters")
    with pytest.raises(InputError, match="no whole checkpoint of epoch"):
        load_model(run)


def test_an_adapters_own_tokenizer_is_used_in_analysis_and_in_further_training(opt, tmp_path):
    model, tokenizer = trained(opt), tiny.tokenizer("llama")
    model.save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    assert_agree(Probe(*load_model(tmp_path / "adapter"))(PROMPTS), exact(model, tokenizer))
    commands.run("analyze", tmp_path / "adapter", *SHORT, "--out", tmp_path / "out").succeeds()
    assert pd.read_csv(tmp_path / "out" / "sequences.csv")["sequence"][0].startswith("<s>")

    lora = f"lora.start_from={tmp_path / 'adapter'}", "lora.rank=4", "lora.alpha=8", "lora.dropout=0"
    commands.train(opt, tmp_path / "run", "curriculum=one", *lora).succeeds()
    assert load_model(tmp_path / "run")[1].bos_token == "<s>"
    tiny.tokenizer().save_pretrained(tmp_path / "adapter")
    with pytest.raises(InputError, match=r"differs from that in tokenizer\.json.*--tokenizer"):
        load_model(tmp_path / "run")
    tokenizer.save_pretrained(tmp_path / "copy")
    assert load_model(tmp_path / "run", tokenizer=tmp_path / "copy")[1].bos_token == "<s>"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["opt", "llama"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["q_proj", "embed_tokens", "lm_head"]},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [41, 720]},
    ],
    ids=str,
)
def test_an_adapter_that_was_trained_with_an_added_token(family, options, tmp_path):
    base = hf.AutoModelForCausalLM.from_pretrained(
        tiny.save(tmp_path / "base", family, dtype=torch.bfloat16), dtype=torch.float32
    )
    base.resize_token_embeddings(721)
    base.get_input_embeddings().weight.data += 1e-3  # bfloat16 could not hold it
    model = trained(base, **options)
    model.save_pretrained(tmp_path / "adapter")
    loaded, _ = load_model(tmp_path / "adapter")
    assert_same(loaded, model)
    assert loaded(IDS).logits.dtype == torch.float32
    assert_agree(Probe(loaded, tiny.tokenizer())(PROMPTS), exact(model.get_base_model(), tiny.tokenizer()), 1e-4)

    again = Adapter.of(loaded)  # as a run that starts from it saves it
    assert_same(again.attach(load_model(tmp_path / "base")[0]).eval(), model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"target_modules": [], "target_parameters": ["mlp.up_proj.weight"]}),
        ("mixtral", {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}),
        ("llama", {"trainable_token_indices": list(range(700))}),
        ("llama", {"use_dora": True}),
        ("llama", {"init_lora_weights": "pissa"}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_unusual_adapters_give_the_adapted_models_numbers(name, options, dtype):
    model, tokenizer = (
        trained(tiny_model(tiny_config(name), experts_implementation="eager").to(dtype), **options),
        tiny.tokenizer(),
    )
    before = copy.deepcopy(model.state_dict())
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer), 1e-4)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_adapter_whose_start_cannot_be_repeated_is_refused(opt, tmp_path):
    trained(opt, init_lora_weights="pissa_niter_4").save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"pissa_niter_4.*cannot be repeated"):
        load_model(tmp_path)


def test_the_named_base_model_is_used(opt, finished, tmp_path):
    quantized = shutil.copytree(opt, tmp_path / "quantized")
    adapter = trained(quantized)
    adapter.save_pretrained(tmp_path / "adapter")
    other = tiny.save(tmp_path / "other", seed=1)
    expected = peft.PeftModel.from_pretrained(tiny.model(seed=1), tmp_path / "adapter")
    assert_same(load_model(tmp_path / "adapter", base_model=other)[0], expected)
    with pytest.raises(InputError, match=r"differs from that in model\.safetensors"):
        load_model(finished, base_model=other)

    config = json.loads((quantized / "config.json").read_text())
    four_bits = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    (quantized / "config.json").write_text(json.dumps(config | four_bits))
    commands.run("analyze", tmp_path / "adapter", *SHORT).fails_with("is quantized", "--base-model")
    assert_same(load_model(tmp_path / "adapter", base_model=opt)[0], adapter)


def test_a_model_that_was_saved_without_a_tokenizer(opt, llama, tmp_path):
    tiny.model().save_pretrained(bare := tmp_path / "bare")
    commands.run("analyze", bare, *SHORT).fails_with("no tokenizer files", "--tokenizer")
    commands.run("analyze", bare, llama, "--tokenizer", opt, *SHORT, "--out", tmp_path / "out").succeeds()
    assert [text[:3] for text in pd.read_csv(tmp_path / "out" / "sequences.csv")["sequence"]] == ["</s", "<s>"]
    commands.train(bare, tmp_path / "run", "curriculum=one", f"model.tokenizer={opt}").succeeds()
    assert load_model(tmp_path / "run")[1].encode("7 is") == tiny.tokenizer().encode("7 is")


def test_a_model_with_only_a_sentencepiece_file(tmp_path):
    texts = [problem.text for problem in held_out(load_task("one"), 5)]
    tiny.model("llama").save_pretrained(tmp_path)
    with (tmp_path / "tokenizer.model").open("wb") as file:
        options = {"vocab_size": 400, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=file, **options)
    model, tokenizer = load_model(tmp_path)
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    assert tokenizer.encode(texts[0], add_special_tokens=False) == pieces.encode(texts[0])
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer))


@pytest.mark.parametrize("kind", ["gemma3", "mistral3"])
def test_the_text_model_of_a_multimodal_checkpoint_trains(kind, tmp_path):
    model = hf.AutoModelForImageTextToText.from_config(tiny_config(kind), dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    commands.train(tmp_path / "model", tmp_path / "run", "curriculum=one").succeeds()
    assert {route.path for route in load_run(tmp_path / "run").routes.values()} == {"tree"}
    assert all("language_model" in name for name in Checkpoint.read(tmp_path / "run/adapters/one").adapter.weights)
    assert load_model(tmp_path / "run")[0].dtype == torch.bfloat16


def test_gpt_oss_as_it_is_published_in_mxfp4(tmp_path):
    config = tiny_config("gpt_oss")
    config.intermediate_size = 64
    tiny_model(config).bfloat16().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj") and "experts" in name]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 127 - 4, dtype=torch.uint8)
    save_file(weights, tmp_path / "model.safetensors")
    config.quantization_config = {"quant_method": "mxfp4"}
    config.save_pretrained(tmp_path)
    model, tokenizer = load_model(tmp_path)
    assert set(model.model.layers[0].mlp.experts.down_proj.unique().tolist()) == {value / 16 for value in FP4_VALUES}
    model.set_experts_implementation("eager")
    assert_agree(Probe(model, tokenizer)(PROMPTS), exact(model, tokenizer), 1e-4)


def test_a_model_that_is_not_a_language_model(tmp_path):
    hf.T5Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="t5 model, which is not a causal language model"):
        load_model(tmp_path)


def test_a_hubs_adapter_loads_and_bin_weights_are_downloaded_once(tmp_path):
    base = tiny.save(tmp_path / "hub/lab/base")
    adapter = trained(base)
    adapter.peft_config["default"].base_model_name_or_path = "lab/base"
    adapter.save_pretrained(tmp_path / "hub/lab/adapter", save_embedding_layers=False)
    (base / "model.safetensors").unlink()
    torch.save(tiny.model().state_dict(), base / "pytorch_model.bin")

    with MockHub(tmp_path / "hub") as hub:
        environment = hub.environment(tmp_path / "home")
        arguments = "lab/adapter", *SHORT, "--out", tmp_path / "out"
        commands.finish(commands.script("analyze.py", *arguments, env=environment)).succeeds()
    assert [path for path in hub.downloads if "model." in path] == [
        "lab/adapter/adapter_model.safetensors",
        "lab/base/pytorch_model.bin",
    ]
    assert not [path for path in hub.asked if "discussions" in path or "commits" in path]
    [prompt] = pd.read_csv(tmp_path / "out" / "sequences.csv")["prompt"]
    table = pd.read_parquet(tmp_path / "out" / "focality.parquet")
    expected = Probe(adapter, tiny.tokenizer())([prompt])[0].focality_by_type()["operand"]
    assert table[table["group"] == "operand"]["value"].tolist() == pytest.approx(expected, abs=1e-3)


def test_an_adapter_with_whole_modules_in_the_bases_dtype_can_be_called_in_it(llama, tmp_path):
    adapter = trained(llama, modules_to_save=["lm_head", "norm"])
    adapter.save_pretrained(tmp_path)
    assert torch.equal(load_model(tmp_path)[0](IDS).logits, adapter(IDS).logits)


def test_added_tokens_without_their_rows_of_the_head_are_refused(llama, tmp_path):
    base = hf.AutoModelForCausalLM.from_pretrained(llama)
    base.resize_token_embeddings(721, mean_resizing=False)
    trained(base, modules_to_save=["embed_tokens"]).save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises(InputError, match="not their rows of lm_head"):
        load_model(tmp_path)

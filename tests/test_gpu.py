"""What only a GPU can show: `python -m pytest tests/test_gpu.py`."""

import lightning
import numpy as np
import pytest
import torch

from benchmarks.generation import ours
from focality import LoraModule, Probe, load_task
from focality.tasks.sampling import held_out
from focality.training.curriculum import Curriculum
from tests import tiny
from tests.test_patching import sharp
from tests.test_precision import error_of_split
from tests.test_probe import PROMPTS, assert_agree, exact
from tests.test_training import QUIET, for_training, plain_loss, stage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("arithmetic", ["auto", "float32", "split"])
def test_the_probe_meets_its_bound_under_autocast_and_tf32(family, dtype, arithmetic, request):
    model, tokenizer = tiny.adapted(tiny.model(family).to(dtype)), tiny.tokenizer()
    expected = exact(model, tokenizer)
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    with torch.autocast("cuda"):
        assert_agree(Probe(model.cuda(), tokenizer, arithmetic=arithmetic)(PROMPTS), expected, 1e-4)


def test_answers_equal_the_cpus():
    model, texts = tiny.model("llama"), [problem.text for problem in held_out(load_task("one"), 1)]
    assert ours(model, tiny.tokenizer(), texts) == ours(model.cuda(), tiny.tokenizer(), texts)


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float16, "16-mixed"), (torch.bfloat16, "bf16-mixed")])
@pytest.mark.parametrize("compile", [False, True])
def test_mixed_precision_training_learns(dtype, precision, compile):
    model, curriculum = (
        tiny.adapted(tiny.model().to(dtype), dropout=0),
        Curriculum([stage("one", 32, 10, 16)], tiny.tokenizer()),
    )
    before = plain_loss(model.eval(), curriculum.examples[0])
    trainer = lightning.Trainer(
        max_epochs=10,
        accumulate_grad_batches=2,
        precision=precision,
        devices=1,
        logger=False,
        **QUIET | {"accelerator": "cuda"},
    )
    trainer.fit(module := LoraModule(model, 0.01, compile=compile), curriculum)
    assert module.route.compiled == compile
    assert plain_loss(model.cpu(), curriculum.examples[0]) < before - 0.3


@pytest.mark.parametrize("width", [4096, 11008])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_split_at_real_widths(width, dtype):
    assert error_of_split(width, dtype, "cuda") < 1


def test_attentions_gradients_are_finite_at_every_size_of_pack():
    forward = for_training(tiny.adapted(tiny.model("llama").bfloat16()).cuda())
    for length in range(1, 96):
        with torch.autocast("cuda", torch.bfloat16):
            forward.hidden(np.arange(length)[None]).float().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in forward._outer.parameters() if weight.requires_grad)


def test_answer_effects_and_patches_equal_the_cpus():
    model, problems, found = sharp("llama"), held_out(load_task("one"), 1, ["*_2"]), []
    for device in "cpu", "cuda":
        probe = Probe(model.to(device), tiny.tokenizer())
        found.append(
            [probe.answer_effects(problems)["joint"], probe.patch(problems, ["residual", "heads"]).patches["value"]]
        )
    for on_cpu, on_gpu in zip(*found, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)

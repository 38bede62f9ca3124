"""The LightningModule, without the commands."""

import copy
import subprocess
import sys

import lightning
import numpy as np
import pandas as pd
import pytest
import torch

from focality import LoraModule, load_task
from focality.models.adapters import Adapter, with_lora
from focality.models.check import CheckedModel
from focality.models.comparison import Work
from focality.models.tokens import encode_examples
from focality.models.whole_weights import learnt_by
from focality.tasks.sampling import DataSettings, Sampler, held_out
from focality.training.curriculum import Batch, Curriculum, Stage
from tests import tiny

QUIET = {
    "accelerator": "cpu",
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def stage(task, count, epochs, batch_size):
    problems = Sampler([], data=DataSettings(max_operand=20))(load_task(task), count)
    return Stage(task, [p.text for p in problems], [p.answer for p in problems], epochs, batch_size)


def plain_loss(model, examples):
    """Hugging Face's own loss on a padded batch."""
    width = max(len(p + a) for p, a in examples)
    ids = torch.tensor([p + a + [1] * (width - len(p + a)) for p, a in examples])
    labels = torch.tensor([[-100] * len(p) + a + [-100] * (width - len(p + a)) for p, a in examples])
    return model(input_ids=ids, labels=labels).loss


@pytest.mark.parametrize(
    ("family", "pieces", "recompute"),
    [*((family, 1, False) for family in tiny.CONFIGS), ("opt", 3, False), ("llama", 1, True)],
)
def test_two_stages_equal_a_plain_pytorch_loop(family, pieces, recompute):
    model = tiny.adapted(tiny.model(family), dropout=0).double()
    assert_trains_like(copy.deepcopy(model).eval(), model, pieces, recompute)


@pytest.mark.parametrize(("family", "pieces", "recompute"), [("opt", 3, False), ("gpt2", 1, False), ("llama", 1, True)])
def test_training_all_weights_equals_a_plain_pytorch_loop(family, pieces, recompute):
    model = tiny.model(family).double()
    assert_trains_like(copy.deepcopy(model), model, pieces, recompute, tolerance=1e-3)


def assert_trains_like(plain, model, pieces=1, recompute=False, tolerance=1e-4, **options):
    """Gives the module that has trained `model`."""
    curriculum = Curriculum([stage("one", 17, 2, 8), stage("two", 20, 1, 16)], tiny.tokenizer("llama"))
    trainer = lightning.Trainer(
        max_epochs=3, reload_dataloaders_every_n_epochs=1, accumulate_grad_batches=pieces, logger=False, **QUIET
    )
    module = LoraModule(model.train(), 0.01, activation_checkpointing=recompute, **options)  # dropout stays off
    trainer.fit(module, curriculum)

    for epochs, size in ((1, 2), 8), ((3,), 16):
        shuffles = [curriculum.shuffled(epoch) for epoch in epochs]
        batches = [examples[i : i + size] for examples in shuffles for i in range(0, len(examples), size)]
        optimizer = torch.optim.AdamW(plain.parameters(), 0.01, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
        for batch in batches:
            optimizer.zero_grad()
            plain_loss(plain, batch).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
            optimizer.step()
            schedule.step()
    torch.testing.assert_close(learnt_by(model).weights, learnt_by(plain).weights, atol=tolerance, rtol=0)
    return module


def batch():
    problems = held_out(load_task("one"), 1)
    return Batch.of(encode_examples(tiny.tokenizer(), problems))


def for_training(model, **options):
    checked = CheckedModel(model)
    checked.check(Work("Training", [[5, 6, 7, 8]], np.inf, lambda: 1))
    return checked.forward_pass(training=True, **options)


def test_loras_dropout_is_on_in_training_whatever_the_mode():
    forward, some = for_training(tiny.adapted(tiny.model()).eval()), batch()
    assert not torch.equal(forward.hidden(some.rows, some.places), forward.hidden(some.rows, some.places))


def test_a_trainer_with_a_list_of_batches_and_no_curriculum():
    module = LoraModule(tiny.adapted(tiny.model()))
    loader = torch.utils.data.DataLoader([batch()], batch_size=None, collate_fn=lambda one: one)
    lightning.Trainer(max_epochs=1, logger=False, **QUIET).fit(module, loader)
    assert module.route.path == "tree"


def test_a_new_adapter_is_the_same_whatever_the_weights_dtype():
    models = tiny.model(), tiny.model().bfloat16()
    adapters = [torch.manual_seed(0) and Adapter.of(with_lora(model, 4, 8, 0)) for model in models]
    assert adapters[0].checksum == adapters[1].checksum
    assert {(w.dtype, w.requires_grad) for w in models[1].parameters()} == {
        (torch.bfloat16, False),
        (torch.float32, True),
    }


def test_the_module_logs_the_mean_loss_of_the_last_ten_steps(tmp_path):
    losses, logger = [], lightning.pytorch.loggers.CSVLogger(tmp_path)
    note = lightning.pytorch.callbacks.LambdaCallback(on_before_backward=lambda _, __, loss: losses.append(loss.item()))
    options = {"accumulate_grad_batches": 2, "log_every_n_steps": 4, "callbacks": [note], "logger": logger}
    data = Curriculum([stage("one", 48, 1, 4)], tiny.tokenizer())
    lightning.Trainer(max_epochs=1, **options, **QUIET).fit(LoraModule(tiny.adapted(tiny.model())), data)
    by_step = np.reshape(losses, (12, 2)).sum(1)
    expected = [by_step[:4].mean(), by_step[:8].mean(), by_step[2:].mean()]
    assert pd.read_csv(f"{logger.log_dir}/metrics.csv")["train/loss"].tolist() == pytest.approx(expected)


def test_bfloat16_weights_train_under_autocast():
    model, losses = tiny.adapted(tiny.model("llama").bfloat16(), dropout=0), []
    curriculum = Curriculum([stage("one", 8, 6, 8)], tiny.tokenizer())
    first = plain_loss(copy.deepcopy(model).float().eval(), curriculum.examples[0]).item()
    note = lightning.pytorch.callbacks.LambdaCallback(on_before_backward=lambda _, __, loss: losses.append(loss.item()))
    lightning.Trainer(max_epochs=6, precision="bf16-mixed", callbacks=[note], logger=False, **QUIET).fit(
        LoraModule(model, 0.01), curriculum
    )
    assert losses[0] == pytest.approx(first, rel=0.01)
    assert losses[-1] < losses[0] - 0.3


def test_the_library_needs_neither_hydra_nor_wandb():
    code = "import sys; sys.modules.update(hydra=None, wandb=None); from focality import *; print(*sorted(dir()))"
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    public = "Accuracy Focality InputError InteractionProbe Interactions LoraModule Method Probe Problem Prompt"
    assert [name for name in names if name[0] != "_"] == [
        *public.split(),
        "TrainerProbe",
        "held_out",
        "load_model",
        "load_run",
        "load_task",
        "register_parts",
        "sys",
    ]

"""InteractionProbe in a user's own Lightning project."""

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint

from focality import Focality, InteractionProbe, Probe, Problem, load_task
from focality.tasks.sampling import held_out
from tests import tiny
from tests.test_training import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
ROWS = torch.arange(120).view(10, 12)
KEY = "focality/prompts/late/operand"


class TheirModule(lightning.LightningModule):
    """A user's own project: no PEFT, no packing, and dropout that draws from the global generator."""

    def __init__(self):
        super().__init__()
        self.network = tiny.model("gptj").train()

    def training_step(self, ids):
        return self.network(ids, labels=ids).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def validation_step(self, ids):
        pass

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.arange(96).view(8, 12), batch_size=2, shuffle=True)


def test_the_callback_in_a_users_own_project(tmp_path):
    prompts = ["What is 2 plus 3? Answer is", *held_out(load_task("one"), 1)[4::6]]
    callback = InteractionProbe(prompts, tiny.tokenizer(), every_n_steps=3)
    modules = []
    for callbacks in [], [callback]:
        modules.append(TheirModule())
        logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
        lightning.Trainer(max_epochs=2, precision="bf16-mixed", callbacks=callbacks, logger=logger, **QUIET).fit(
            modules[-1]
        )
    torch.testing.assert_close(modules[0].state_dict(), modules[1].state_dict(), rtol=0, atol=0)

    logged, table = pd.read_csv(f"{logger.log_dir}/metrics.csv"), callback.tables.focality
    assert list(zip(logged["epoch"], logged["step"], strict=True)) == [(0, 0), (0.75, 3), (1, 4), (1.5, 6), (2, 8)]
    games = Probe(modules[1].network, tiny.tokenizer())([problem.prompt for problem in prompts[1:]])
    expected = np.mean([game.focality_by_order()[2, -3:].mean() for game in games])
    assert logged["focality/one/late/high_order"].iloc[-1] == pytest.approx(expected, abs=1e-4)
    stored = table.query("epoch == 2 and task == 'one' and layer == 3 and group == 'operand'")["value"]
    assert stored.tolist() == pytest.approx([game.focality_by_type()["operand"][2] for game in games], abs=1e-4)
    assert "focality/one/early/operand" not in logged  # GPT-J's first layer has seen no attention
    assert logged["accuracy/one"].iloc[-1] == callback.tables.accuracy.query("epoch == 2")["correct"].mean()
    metric = Focality(skip_first_layer=True)
    assert metric(games)["late/high_order"] == pytest.approx(expected)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


def probe(**options):
    return InteractionProbe([Problem("2 plus 3 is", 5)], tiny.tokenizer(), **{"every_n_steps": 4} | options)


def fit(callbacks, rows=ROWS, validation=None, ckpt_path=None, **options):
    """An epoch has 10 batches."""
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    trainer = lightning.Trainer(
        callbacks=callbacks, **QUIET | {"logger": False, "enable_checkpointing": saves} | options
    )
    module = TheirModule()
    module.train_dataloader = lambda: torch.utils.data.DataLoader(rows)
    trainer.fit(module, val_dataloaders=validation, ckpt_path=ckpt_path, weights_only=True)
    return trainer


def assert_measured_at(callback, steps, per_epoch=10):
    table = callback.tables.accuracy
    assert table["step"].tolist() == steps
    assert table["epoch"].tolist() == pytest.approx([step / per_epoch for step in steps])


def stop_at_step_13(trainer, *_):
    trainer.should_stop = trainer.global_step == 13


@pytest.mark.parametrize(
    ("options", "steps", "per_epoch"),
    [
        ({"max_steps": 12}, [0, 4, 8, 10, 12], 10),
        ({"max_steps": 13}, [0, 4, 8, 10, 12, 13], 10),
        (
            {"max_epochs": 3, "callbacks": [LambdaCallback(on_train_batch_end=stop_at_step_13)]},
            [0, 4, 8, 10, 12, 13],
            10,
        ),
        ({"max_epochs": 2, "rows": Stream()}, [0, 4, 8, 10, 12, 16, 20], 10),
        ({"max_steps": 13, "rows": Stream()}, [0, 4, 8, 10, 12, 13], 10),
        ({"max_epochs": 2, "accumulate_grad_batches": 2}, [0, 4, 5, 8, 10], 5),
        ({"max_epochs": 2, "limit_train_batches": 6}, [0, 4, 6, 8, 12], 6),
        ({"max_epochs": 2, "validation": [ROWS], "val_check_interval": 5}, [0, 4, 8, 10, 12, 16, 20], 10),
    ],
)
def test_each_step_is_measured_once_at_its_true_epoch(options, steps, per_epoch):
    callback = probe()
    fit(**options | {"callbacks": [callback, *options.get("callbacks", [])]})
    assert_measured_at(callback, steps, per_epoch)


@pytest.mark.parametrize("had_the_callback", [True, False])
@pytest.mark.parametrize(
    ("saving", "step"),
    [
        ({}, 10),
        ({"every_n_train_steps": 10}, 10),
        ({"every_n_train_steps": 12}, 12),
        ({"every_n_train_steps": 13}, 13),
        ({}, 13),
        ({"save_top_k": 0, "save_last": True}, 13),
    ],
)
def test_a_checkpoint_brings_back_the_tables_and_the_epoch(tmp_path, saving, step, had_the_callback):
    first, second = probe(), probe()
    fit([*[first] * had_the_callback, ModelCheckpoint(tmp_path, "last", **saving)], max_steps=step)
    limit = {"max_epochs": 2} if step == 10 else {"max_steps": 20}
    fit([second], ckpt_path=tmp_path / "last.ckpt", **limit)
    steps = sorted({0, 4, 8, 10, 12, 16, 20, step})
    assert_measured_at(second, steps if had_the_callback else steps[steps.index(step) :])
    if had_the_callback:
        pd.testing.assert_frame_equal(
            second.tables.focality.query(f"step <= {step}"), first.tables.focality, check_dtype=False
        )


def test_the_batch_that_lightning_adds_to_a_finished_epoch_repeats_no_epoch(tmp_path):
    fit([probe(), ModelCheckpoint(tmp_path, "saved")], max_epochs=1)
    fit([callback := probe()], ckpt_path=tmp_path / "saved.ckpt", max_steps=25)
    epochs = callback.tables.accuracy["epoch"]
    assert epochs.is_monotonic_increasing and epochs.is_unique and {0, 1, 2} < set(epochs)


def test_two_callbacks_keep_their_own_tables(tmp_path):
    before, after = ([probe(), probe(every_n_steps=None), probe(score="projection")] for _ in range(2))
    fit([*before, ModelCheckpoint(tmp_path, "saved")], max_epochs=1)
    fit(after, ckpt_path=tmp_path / "saved.ckpt", max_epochs=2)
    assert_measured_at(after[1], [0, 10, 20])
    assert [set(callback.tables.focality["score"]) for callback in after] == [{"cosine"}, {"cosine"}, {"projection"}]


@pytest.mark.parametrize("inside", [{"validation": [ROWS], "val_check_interval": 3}, {"every_n_train_steps": 5}])
def test_a_monitor_inside_an_epoch_gets_the_value_of_its_own_step(tmp_path, inside):
    options = dict(inside)
    best = ModelCheckpoint(
        tmp_path, "{step}", KEY, save_top_k=-1, every_n_train_steps=options.pop("every_n_train_steps", None)
    )
    fit([callback := probe(every_n_steps=None), best], max_epochs=1, **options)
    expected = callback.tables.focality.query("layer == 3 and group == 'operand'").set_index("step")["value"]
    saved = {int(path.partition("step=")[2][:-5]): float(value) for path, value in best.best_k_models.items()}
    assert len(saved) > 1 and saved == pytest.approx(expected[list(saved)].to_dict())


def test_evaluating_an_earlier_checkpoint_keeps_the_later_tables(tmp_path):
    callback = probe(every_n_steps=None)
    trainer = fit([callback, ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)], max_epochs=2)
    trainer.validate(trainer.lightning_module, [ROWS], ckpt_path=tmp_path / "step=10.ckpt", verbose=False)
    assert_measured_at(callback, [0, 10, 20])


def test_tables_go_only_to_a_callback_with_the_same_games(tmp_path):
    first, second = (
        InteractionProbe([Problem("3 mas 4", operator_words=words)], tiny.tokenizer()) for words in ((), ("mas",))
    )
    fit([first, ModelCheckpoint(tmp_path, "saved")], max_epochs=1)
    fit([second], ckpt_path=tmp_path / "saved.ckpt", max_epochs=2)
    assert set(second.tables.controls["roles"]) == {"operand operator operand"}


def test_each_epoch_is_measured_where_lightning_counts_no_steps():
    module, callback = TheirModule(), probe()
    module.automatic_optimization = False
    lightning.Trainer(max_epochs=2, callbacks=[callback], logger=False, **QUIET).fit(module)
    assert callback.tables.accuracy[["epoch", "step"]].to_numpy().tolist() == [[0, 0], [1, 0], [2, 0]]


@pytest.mark.parametrize("validation", [None, [ROWS]])
def test_its_keys_can_be_monitored(tmp_path, validation):
    callback, best = probe(every_n_steps=None), ModelCheckpoint(tmp_path, "{step}", KEY, save_top_k=-1)
    stop = EarlyStopping("accuracy/prompts", mode="max", patience=2, min_delta=2)
    assert fit([stop, callback, best], validation=validation, max_epochs=9).current_epoch == 3
    expected = callback.tables.focality.query("layer == 3 and group == 'operand' and step > 0")
    monitored = [float(best.best_k_models[str(tmp_path / f"step={step}.ckpt")]) for step in expected["step"]]
    assert monitored == pytest.approx(expected["value"].tolist()) and len(set(monitored)) == 3

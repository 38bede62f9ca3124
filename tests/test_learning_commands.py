"""Answer effects, patching and forgetting through train.py, analyze.py and the Callback."""

import shutil
from functools import partial

import lightning
import numpy as np
import pandas as pd
import pytest

from focality import InputError, InteractionProbe, Probe, held_out, load_model, load_run, load_task
from focality.games.answer_effects import EFFECT_GROUPS
from focality.training.entry import resume
from tests import tiny
from tests.accidents import copy_run, kill_at, saving_every_piece
from tests.commands import ROOT, finish, run, script, train, wandb_records
from tests.test_analyze_command import analyze
from tests.test_callback import TheirModule
from tests.test_patching import sharp
from tests.test_train_command import settings
from tests.test_training import QUIET

ONE = load_task("one")
FEW = "--tasks", "one", "--templates", "*_2", "--count", 1
PACK = "focality.probe.effect_pass:_sums"


def flat(effects):
    return np.stack([effects[group] for group in EFFECT_GROUPS], -1).ravel()


@pytest.fixture(scope="module")
def sharp_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "sharp"
    sharp("llama").save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def test_a_run_has_effects_for_every_graded_prompt_in_its_tables_and_in_wandb(finished):
    stored = load_run(finished)
    assert list(stored.effects) == [*list(stored.accuracy)[:6], "layer", "group", "value"]
    assert len(stored.effects) == len(stored.accuracy) * 3 * 6
    last = stored.effects.query("epoch == 4 and task == 'one'")
    expected = Probe(*load_model(finished)).answer_effects(held_out(ONE, 2), donors=2, max_grid=0)
    np.testing.assert_allclose(last["value"], flat(expected), atol=1e-5)
    logged = str(wandb_records(finished))
    for key in "effects/one/late/joint", "facts_trained/one", "accuracy_on_untrained_facts/two", "figures/by_operation":
        assert key in logged


def test_the_terminal_says_when_facts_are_trained_on(opt, tmp_path):
    sizes = "curriculum=one", "data.max_operand=3", "tasks.one.samples=100", "tasks.two.samples=1", "probe.tasks=[]"
    output = train(
        opt, tmp_path / "run", *sizes, "tasks.one.held_out_operands=[1,3]", "tasks.one.held_out=1"
    ).succeeds()
    assert "all its facts are trained on" in output and "a - b " in output and "joint" not in output
    assert "trains on the facts of 24 of the 24 prompts of task one" in analyze(tmp_path / "out", tmp_path / "run")[0]
    assert load_run(tmp_path / "run").effects.empty


def test_the_files_of_a_run_and_of_its_checkpoint(finished, tmp_path):
    output, tables = analyze(tmp_path / "run", finished, "--between", 1, 3)
    stored, written = load_run(finished), pd.read_parquet(tmp_path / "run" / "effects.parquet")
    assert written["value"].tolist() == stored.effects["value"].tolist() and "by operation" in output
    joint = stored.effects.query("task == 'one' and layer == 3 and group == 'joint'").groupby("epoch")["value"].mean()
    assert tables["summary"].query("task == 'one'")["joint effect"].tolist() == pytest.approx(joint.tolist(), abs=1e-6)
    [change] = tables["changes"].query(
        "task == 'one' and layer == 3 and group == 'joint' and when == 'change' and subset == 'all prompts'"
    )["value"]
    assert change == pytest.approx(joint[3] - joint[1], abs=1e-6)
    assert tables["mistakes"]["count"].sum() == (~stored.accuracy["correct"]).sum()

    analyze(tmp_path / "one", finished / "checkpoints" / "epoch_003.ckpt", *FEW)
    again = pd.read_parquet(tmp_path / "one" / "effects.parquet").merge(written, on=list(written)[1:-1])
    assert len(again) == 4 * 3 * 6
    np.testing.assert_allclose(again["value_x"], again["value_y"], atol=1e-5)
    run("analyze", finished, "--between", 1, 9).fails_with("no measurement of epoch 9")
    run("analyze", finished, "--between", 3, 1).fails_with("an earlier epoch")


def test_a_run_of_format_1_gets_operations_at_once_and_effects_on_request(tmp_path):
    fixture = ROOT / "tests" / "format_1"
    old = load_run(fixture / "run")
    assert old.effects.empty and set(old.accuracy.query("template == 'sub_3'")["operation"]) == {"a - b"}
    assert old.accuracy["mistake"].notna().equals(~old.accuracy["correct"])
    analyze(tmp_path, fixture / "run", "--base-model", fixture / "model", "--effects", *FEW)
    written = pd.read_parquet(tmp_path / "effects.parquet").query("epoch == 0")
    expected = Probe(*load_model(fixture / "model")).answer_effects(held_out(ONE, 1, ["*_2"]))
    np.testing.assert_allclose(written["value"], flat(expected), atol=1e-5)


def test_a_measurement_that_has_lost_its_effects_is_a_gap(finished, tmp_path):
    folder = copy_run(finished, tmp_path / "run")
    (folder / "measurements" / "step_0000004" / "effects.parquet").unlink()
    with pytest.warns(UserWarning, match="gap"):
        assert [gap.epoch for gap in load_run(folder).gaps] == [1]


def test_prompts_without_a_template_say_that_they_need_one(opt, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,answer\n3 plus 4 is,7\n5 plus 1 is,6\n")
    output, tables = analyze(tmp_path / "out", opt, "--prompts", tmp_path / "p.csv")
    assert "2 prompt(s) have no answer effects. It is from no template" in output
    assert tables["accuracy"]["no_effects"].notna().all()
    run("analyze", opt, "--prompts", tmp_path / "p.csv", "--patch").fails_with("no template")
    run("analyze", opt, "--prompt", "3 plus 4 is", "--patch").fails_with("no template")
    run("analyze", opt, *FEW, "--patch", "--sites", "head_9").fails_with("head_1 to head_4")
    run("analyze", opt, "--sites", "heads").fails_with("goes with --patch")
    run("analyze", opt, "--between", 0, 1).fails_with("no target is one")


def test_patching_is_that_of_python_and_is_cached(sharp_model, tmp_path):
    arguments = sharp_model, *FEW, "--patch", "--sites", "residual,heads"
    output, tables = analyze(tmp_path / "out", *arguments)
    expected = Probe(*load_model(sharp_model)).patch(held_out(ONE, 1, ["*_2"]), ["residual", "heads"])
    patches = pd.read_parquet(tmp_path / "out" / "patches.parquet")
    np.testing.assert_allclose(patches["value"], expected.patches["value"], atol=1e-4)
    assert patches["site"].nunique() == 5 and "carries half of each factor" in output
    [mean] = tables["patch_by_place"].query("factor == 'a' and site == 'residual' and layer == 1 and place == 'a'")[
        "value"
    ]
    own = patches.query("factor == 'a' and site == 'residual' and layer == 1 and place == 'a'")["value"]
    assert mean == pytest.approx(own.mean(), abs=1e-6)
    again = script("analyze.py", *arguments, "--out", tmp_path / "out", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "torch" not in finish(again).succeeds().split()


def test_effects_of_tokenizers_that_split_numbers_differently_are_not_subtracted(opt, llama, sharp_model, tmp_path):
    output, tables = analyze(tmp_path, opt, llama, sharp_model, *FEW)
    with_effects = tables["differences"].query("measure == 'joint effect'")
    assert set(with_effects["target"]) == {"sharp"} and output.count("are of different games") == 1


def test_a_change_of_patches_is_paired(sharp_model, tmp_path):
    tiny.adapted(load_model(sharp_model)[0]).save_pretrained(tmp_path / "adapter")
    _, tables = analyze(tmp_path / "out", sharp_model, tmp_path / "adapter", *FEW, "--patch", "--sites", "residual")
    patches = pd.read_parquet(tmp_path / "out" / "patches.parquet")
    values = patches.pivot_table("value", ["prompt", "factor", "layer", "word"], "target", observed=True)
    assert values["adapter − sharp"].abs().max() > 0.01
    np.testing.assert_allclose(values["adapter − sharp"], values["adapter"] - values["sharp"])
    kept = tables["patch_pairs"].query("target == 'adapter − sharp' and left_out.isna()")
    assert len(kept) == len(values.dropna().index.droplevel([2, 3]).unique())


def test_interrupted_effects_go_on_to_the_same_bits(opt, tmp_path):
    arguments = opt, "--tasks", "one", "--count", 0, "--effects"
    assert run("analyze", *arguments, before=partial(saving_every_piece, kill_at(PACK, 8))).code
    analyze(tmp_path / "resumed", *arguments, before=kill_at(PACK, 8))
    shutil.rmtree(tmp_path / "cache")
    analyze(tmp_path / "whole", *arguments)
    resumed, whole = (pd.read_parquet(tmp_path / name / "effects.parquet") for name in ("resumed", "whole"))
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert len(whole) == 480 * 3 * 6


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_the_callback_measures_effects_unless_told_not_to():
    problems, module = held_out(ONE, 2, ["*_5"]), TheirModule()
    on, off = (InteractionProbe([], tiny.tokenizer(), answered=problems, effects=flag) for flag in (True, False))
    trainer = lightning.Trainer(max_epochs=1, callbacks=[on, off], logger=False, **QUIET)
    trainer.fit(module)
    expected = Probe(module.network, tiny.tokenizer()).answer_effects(problems)
    np.testing.assert_allclose(on.tables.effects.query("epoch == 1")["value"], flat(expected), atol=1e-6)
    assert trainer.callback_metrics["effects/one/late/joint"] == pytest.approx(expected["joint"][:, 2].mean(), abs=1e-6)
    assert off.tables.effects.empty


@pytest.mark.parametrize(
    ("overrides", "tasks"),
    [((), ["one"]), (("probe.tasks=[]",), []), (("curriculum=own", "tasks.own.file=symbols"), ["own"])],
)
def test_the_quick_run_has_effects_for_the_task_that_it_is_about(overrides, tasks):
    assert settings("experiment=quick", *overrides).measured_effects.tasks == tasks


def test_a_run_from_before_answer_effects_can_be_requeued(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format_1" / "run", tmp_path / "run")
    resume(str(folder), {"effects.tasks": None, "effects.donors": 2})
    with pytest.raises(InputError, match=r"effects\.tasks was \[\]"):
        resume(str(folder), {"effects.tasks": ["one"]})

"""Real CPU processes under Lightning's DDP."""

import socket
from functools import partial

import pandas as pd
import pytest

from focality import Probe, load_task
from focality.models.tree import Pack
from focality.tasks.sampling import held_out
from focality.team import Team
from tests import tiny
from tests.accidents import PACK, kill_at, saving_every_piece
from tests.commands import SMALL, assert_same_run, finish, run, script, train
from tests.test_precision import noisy

LOOPBACK = socket.if_indextoname(1)
# Without dropout, whose draws depend on how a batch is divided, any number of processes trains alike.
RECIPE = "lora.dropout=0", "trainer.accelerator=cpu"


@pytest.fixture(scope="module")
def alone(opt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train(opt, folder, *RECIPE).succeeds()
    return folder


@pytest.mark.parametrize(
    ("nodes", "devices", "pieces"),
    [(1, 2, 2), pytest.param(1, 3, 1, marks=pytest.mark.slow), pytest.param(2, 1, 1, marks=pytest.mark.slow)],
)
def test_processes_train_and_measure_as_one_does(opt, alone, tmp_path, nodes, devices, pieces):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": LOOPBACK,
        }
    layout = (f"trainer.num_nodes={nodes}", f"trainer.devices={devices}", f"trainer.accumulate_grad_batches={pieces}")
    arguments = *SMALL, *RECIPE, *layout, f"model.name={opt}", f"output_dir={tmp_path}"
    processes = [script("train.py", *arguments, env=address | {"NODE_RANK": str(node)}) for node in range(nodes)]
    outputs = [outcome.succeeds() for outcome in map(finish, processes)]
    assert "".join(outputs).count("Epoch 3 of 3") == 1
    assert_same_run(tmp_path, alone, tolerance=2e-4)


@pytest.mark.slow
def test_two_processes_stop_at_sigterm_and_resume(opt, alone, tmp_path):
    arguments = *SMALL, *RECIPE, "trainer.devices=2", f"model.name={opt}", f"output_dir={tmp_path}"
    process = script("train.py", *arguments, env={"GLOO_SOCKET_IFNAME": LOOPBACK})
    assert any(line.startswith("Epoch 1 of") for line in process.stdout)
    process.terminate()
    assert finish(process).code == 143  # its output ends only when both processes have
    finish(script("train.py", f"resume={tmp_path}", env={"GLOO_SOCKET_IFNAME": LOOPBACK})).succeeds()
    assert_same_run(tmp_path, alone, tolerance=2e-4)


@pytest.mark.slow
def test_an_analysis_on_two_processes_equals_that_on_one(finished, tmp_path):
    arguments = (
        finished / "checkpoints" / "epoch_002.ckpt",
        "--count",
        2,
        "--templates",
        "*_1",
        "--tasks",
        "one",
        "--accelerator",
        "cpu",
    )
    shared = script(
        "analyze.py",
        *arguments,
        "--devices",
        2,
        "--out",
        tmp_path / "2",
        "--cache",
        tmp_path / "other",
        env={"GLOO_SOCKET_IFNAME": LOOPBACK},
    )
    finish(shared).succeeds()
    run("analyze", *arguments, "--out", tmp_path / "1").succeeds()
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / n / "focality.parquet") for n in "12"), check_exact=True)
    assert (tmp_path / "1" / "accuracy.csv").read_text() == (tmp_path / "2" / "accuracy.csv").read_text()


def test_eight_processes_share_the_papers_probe_evenly():
    problems = held_out(load_task("one"), 20) + held_out(load_task("two"), 5)
    whole = Probe(tiny.model(), tiny.tokenizer()).plan([problem.prompt for problem in problems])
    assert len(whole.groups) == 1  # so that all of them share their prefixes
    plan = whole.rows(0)
    anchors, others = plan.packs(4096)
    shares = [[*anchors, *Team(rank, 8).share(others)] for rank in range(8)]
    busiest = max(shares, key=lambda share: sum(map(plan.nodes_in, share)))
    assert sum(len(Pack.of(plan.part(rows).rows).tokens) for rows in busiest) <= 1.15 * plan.nodes / 8


@pytest.mark.slow
def test_reruns_in_float64_and_patching_are_alike_on_two_processes_and_after_a_kill(tmp_path):
    model = noisy(3000)
    model.lm_head.weight.data *= 10
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")

    def arguments(name):
        chosen = "--templates", "add_6,mul_2", "--count", 1, "--tap", "residual", "--patch", "--accelerator", "cpu"
        return tmp_path / "model", *chosen, "--out", tmp_path / name, "--cache", tmp_path / f"{name}-cache"

    assert "again in float64" in run("analyze", *arguments("one")).succeeds()
    finish(script("analyze.py", *arguments("two"), "--devices", 2, env={"GLOO_SOCKET_IFNAME": LOOPBACK})).succeeds()
    killed = run("analyze", *arguments("resumed"), before=partial(saving_every_piece, kill_at(PACK, 9)))
    assert killed.code and "again in float64" in killed.output
    run("analyze", *arguments("resumed")).succeeds()
    for table in "focality", "effects", "patches":
        one, *others = (pd.read_parquet(tmp_path / name / f"{table}.parquet") for name in ("one", "two", "resumed"))
        assert len(one) and all(one.equals(other) for other in others)

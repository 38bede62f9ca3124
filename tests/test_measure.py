"""The measuring layer: groups of prompts, fixed text, the cache's key and the limits."""

import shutil
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.generation import generate, ours
from focality import InputError, Method, Probe, Problem, Prompt
from focality.measure import cache
from focality.measure.cache import Cache
from focality.measure.job import Job
from focality.measure.measurer import Measurer
from focality.models import decoding
from focality.models.check import CheckedModel
from focality.models.parts import Parts
from focality.models.tokens import FIXED, Encoded
from focality.models.tree_pass import TreePass
from focality.probe import plan as planning
from focality.probe.rows import Rows
from focality.team import Team
from tests import tiny
from tests.commands import ROOT
from tests.test_probe import PROMPTS, assert_agree, exact

STEM = "[[" + "What is the sum? " * 12 + "|fixed]] "
PROBLEMS = [Problem(f"What is {a} plus {a * 7 % 9}? It is", a) for a in (5, 1, 8, 3, 2)] + [Problem("7 is", 7)]


@pytest.fixture
def nodes_run(monkeypatch):
    """The size of each pack, without those of the check."""
    counts, real, check = [], TreePass.run, CheckedModel.check

    def run(self, pack, *rest):
        counts.append(len(pack.tokens))
        return real(self, pack, *rest)

    def uncounted(*arguments):
        before = len(counts)
        route = check(*arguments)
        del counts[before:]
        return route

    monkeypatch.setattr(TreePass, "run", run)
    monkeypatch.setattr(CheckedModel, "check", uncounted)
    return counts


def measure(job, store=None, model=None):
    model = model or tiny.model()
    return Measurer(Parts.of(model), tiny.tokenizer()).measure(model, job, "", store or Cache(), Team(), "")


def test_groups_give_each_prompt_its_own_game(monkeypatch):
    monkeypatch.setattr(planning, "MAX_CELLS", 300)
    model, tokenizer, texts = tiny.model(), tiny.tokenizer(), [problem.text for problem in PROBLEMS]
    probe = Probe(model, tokenizer)
    assert len(probe.plan(texts).groups) == 3
    assert_agree(probe(texts), exact(model, tokenizer, texts))

    methods = [Method(), Method("residual", "projection"), Method(mask="zero")]
    results = measure(Job(PROBLEMS, PROBLEMS, methods))
    for method in methods:
        table = results.tables(method).focality
        for text, game in zip(texts, Probe(model, tokenizer, **vars(method))(texts), strict=True):
            stored = table[table["prompt"] == text].pivot(index="layer", columns="group", values="value")
            expected = np.column_stack([*game.focality_by_type().values(), game.focality_by_order()])
            np.testing.assert_allclose(stored, expected, atol=1e-3)


def test_an_interrupted_job_repeats_no_group_and_no_pack(monkeypatch, tmp_path, nodes_run):
    monkeypatch.setattr(planning, "MAX_CELLS", 300)
    monkeypatch.setattr(TreePass, "pack_size", 100)
    monkeypatch.setattr(cache, "SAVE_INTERVAL", 0)
    job = Job(PROBLEMS, PROBLEMS)
    expected, passes = measure(job).tables(Method()), len(nodes_run)
    nodes_run.clear()
    real = TreePass.read

    def read(*arguments, **places):
        if len(nodes_run) == passes - 3 and not places:
            raise KeyboardInterrupt
        real(*arguments, **places)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TreePass, "read", read)
        measure(job, Cache(tmp_path))
    resumed = measure(job, Cache(tmp_path)).tables(Method())
    assert len(nodes_run) == passes
    pd.testing.assert_frame_equal(resumed.focality, expected.focality, check_exact=True)
    assert len(list(tmp_path.iterdir())) == 2  # the answers and the focality


def test_memory_does_not_grow_with_the_number_of_prompts(monkeypatch):
    monkeypatch.setattr(planning, "MAX_CELLS", 2**12)
    monkeypatch.setattr(TreePass, "pack_size", 256)
    model, peaks, real = tiny.model(), [], Probe.passes
    # Making a TreePass touches a large array, which would hide the rest.
    monkeypatch.setattr(Probe, "passes", lambda *given: (real(*given), tracemalloc.reset_peak())[0])
    for count in 2, 12:
        problems = [Problem(f"How much is the sum of {a} and 2 ? The answer is") for a in range(count)]
        tracemalloc.start()
        measure(Job(probed=problems), model=model)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 3 * 2**11 * 3 * 8  # less than the scores of 3 of the 10 further prompts


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_fixed_text_is_run_once_and_changes_no_result(family, monkeypatch, nodes_run):
    monkeypatch.setattr(TreePass, "pack_size", 60)
    monkeypatch.setattr(planning, "MAX_CELLS", 200)
    monkeypatch.setattr("focality.models.tree.BLOCK", 4)  # so that blocks grow behind a stem this short
    model, tokenizer = tiny.adapted(tiny.model(family)).eval(), tiny.tokenizer()
    prompts, probe = [STEM + prompt for prompt in PROMPTS], Probe(model, tokenizer, arithmetic="float32")
    assert_agree(probe(prompts), exact(model, tokenizer, prompts), 1e-4)
    plan = probe.plan(prompts)
    stem = plan.groups[0].stem
    assert len(plan.groups) > 1 and stem > 60 and plan.rows(0).part(slice(0, 1)).rows.shape[1] < 12
    assert nodes_run[0] == stem and sum(nodes_run) < plan.nodes + 10 * len(nodes_run)

    nodes_run.clear()
    monkeypatch.setattr(decoding, "MEMORY_BYTES", 1)
    texts = [Prompt.parse(f"{STEM}What is {a} plus 2? Answer is").text for a in range(40)]
    assert ours(model, tokenizer, texts) == generate(model, tokenizer, texts, 16)
    assert nodes_run.count(32) == 1 or nodes_run.count(64) == 1


def test_a_long_prompt_pads_no_others():
    short = [Encoded([a, *range(15)], list(range(16))) for a in range(20)]
    for long in (
        Encoded([3] * 500 + [1] * 16, [FIXED] * 500 + list(range(16))),
        Encoded([3] * 504, [0, 1, 2, 3] + [FIXED] * 500),
    ):
        plan = planning.Plan([None] * 21, dict(enumerate([*short, long])), {}, 0, 24, 24)
        assert sum(group.stored_tokens for group in plan.groups) < 2 * 21 * 16 * 2**16


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 2), st.sampled_from("fpp+")), min_size=1, max_size=5), min_size=1, max_size=5
    )
)
def test_rows_give_each_cell_its_masked_prompt_and_count_their_nodes(drawn):
    prompts = []
    for tokens in drawn:  # each is fixed, a new player, or a further token of the latest
        players = np.cumsum([kind == "p" for _, kind in tokens])
        owners = [FIXED if kind == "f" else int(player) for (_, kind), player in zip(tokens, players, strict=True)]
        prompts.append(Encoded([1, *(token for token, _ in tokens)], [0, *owners]))
    expected = [
        [token if owner == FIXED or subset >> owner & 1 else 0 for token, owner in zip(*prompt[:2], strict=True)]
        for prompt in prompts
        for subset in range(prompt.subsets)
    ]
    rows, found = Rows(prompts, 0), {}
    for pack in (pack for packs in rows.packs(7) for pack in packs):
        part = rows.part(pack)
        found |= {
            cell: [token for token in part.rows[row] if token >= 0]
            for cell, row in zip(part.cells, part.row, strict=True)
        }
    assert [found[cell] for cell in range(len(expected))] == expected
    prefixes = {tuple(row[: i + 1]) for row in expected for i in range(len(row))}
    assert (
        len(prefixes) <= rows.nodes <= len(prefixes) + sum(2 * len(prompt.ids) for prompt in prompts)
    )  # anchors run apart


def test_the_estimate_plans_one_group_and_is_close(monkeypatch):
    monkeypatch.setattr(planning, "MAX_CELLS", 2**9)
    made, real = [], Rows.__init__
    monkeypatch.setattr(Rows, "__init__", lambda *arguments: made.append(real(*arguments)))
    plan = Probe(tiny.model(), tiny.tokenizer()).plan(
        [f"What is {a} plus {b}? It is" for a in range(6) for b in range(8)]
    )
    estimate = plan.estimated_nodes
    assert (len(plan.groups), len(made)) == (12, 1)
    assert estimate == pytest.approx(plan.nodes, rel=0.1)


def test_what_cannot_fit_is_refused_before_any_work(monkeypatch, nodes_run):
    model, prompt = tiny.model(), "a " * 20
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**25))
    with pytest.raises(InputError, match=r"scores of 2 prompts need .* Pass fewer"):
        Probe(model, tiny.tokenizer())([prompt, prompt])
    with pytest.raises(InputError, match="fewer players"):
        Measurer(Parts.of(model), tiny.tokenizer()).cost(Job(probed=[Problem(prompt)]))
    model.config.max_position_embeddings = 2000
    with pytest.raises(InputError, match="put the fixed text before them"):
        Probe(model, tiny.tokenizer())([prompt + "?!" * 300])
    assert nodes_run == []


def test_the_caches_key_follows_code_and_libraries_but_no_comment(tmp_path):
    package = shutil.copytree(ROOT / "src" / "focality", tmp_path / "focality")

    def key(file="errors.py", old="", new="", setup="pass"):
        text = (package / file).read_text("utf-8")
        assert old in text
        (package / file).write_text(text.replace(old, new, 1), "utf-8")
        code = f"from focality.measure import cache; {setup}; print(cache.key_of())"
        return subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout

    first = key()
    assert key("analysis/terminal_output.py", "Note: ", "Mind: ") == first
    assert key("probe/scores.py", "is rounding noise", "is noise\n") == first
    assert key("probe/scores.py", "From features to scores", "Scores") == first
    assert key(setup="v = cache.version; cache.version = lambda name: v(name) + '1' * (name == 'torch')") != first
    assert key("probe/scores.py", "VANISHING = 1e-5", "VANISHING = 1e-4") != first


def test_a_large_files_digest_is_kept_until_it_changes(tmp_path, monkeypatch):
    store, file, read = Cache(tmp_path / "cache"), tmp_path / "weights", []
    monkeypatch.setattr(cache, "sha256", lambda path, real=cache.sha256: read.append(path) or real(path))
    file.write_bytes(bytes(2**24))
    first = store.sha256(file)
    assert (store.sha256(file), len(read)) == (first, 1)
    shutil.copystat(file, stamp := shutil.copy(__file__, tmp_path / "stamp"))
    file.write_bytes(b"1" * 2**24)
    shutil.copystat(stamp, file)  # the same size and time of modification
    assert store.sha256(file) != first

"""Answer effects against their definition, and on models whose way of answering is known."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from focality import InputError, Probe, Problem, held_out, load_task
from focality.games.answer_effects import EFFECT_GROUPS, PARTS, effect_groups
from focality.models.tokens import encode_probed
from focality.probe.effect_plan import EffectPlan
from focality.probe.effect_settings import EffectSettings
from focality.tasks.problem import Format, as_problems
from focality.tasks.task import Task
from focality.tasks.wordings import operations_of, wordings_of
from tests import tiny

ONE = load_task("one")
TEMPLATES = [
    {"name": "add", "formula": "a + b", "text": "What is {a} plus {b}? Answer is"},
    {"name": "sum", "formula": "b + a", "text": "The sum of {b} and {a} is"},
    {"name": "sub", "formula": "a - b", "text": "{a}-{b}="},
    {"name": "mul", "formula": "a * b", "text": "What is {a} times {b}? Answer is"},
]
OWN = Task(name="own", templates=TEMPLATES, held_out_operands=(2, 5))
WEIGHTS = {"add": 1 / 6, "sum": 1 / 6, "sub": 1 / 3, "mul": 1 / 3}  # two of the templates are one operation


def by_definition(model, tokenizer, problem, donors=None):
    """For OWN: every prompt by itself through the stock model, and the groups as sums over subsets."""
    grid = list(itertools.product(WEIGHTS, range(2, 6), range(2, 6)))
    templates = {template["name"]: template for template in TEMPLATES}

    def encoded(point, answer):
        text = templates[point[0]]["text"].format(a=point[1], b=point[2])
        return encode_probed(tokenizer, [Problem(text, answer, format=problem.format)])[0]

    results = {point: eval(templates[point[0]]["formula"], {"a": point[1], "b": point[2]}) for point in grid}
    candidates = sorted({encoded(point, result).target for point, result in results.items() if result > 0})
    own = next(p for p in grid if templates[p[0]]["text"].format(a=p[1], b=p[2]) == problem.text)
    column, probabilities = candidates.index(encoded(own, problem.answer).target), {}
    for point in grid:
        outputs = []
        hooks = [b.register_forward_hook(lambda *io, to=outputs: to.append(io[2][0, -1])) for b in model.model.layers]
        with torch.no_grad():
            model(torch.tensor([encoded(point, 1).ids]))
            logits = model.lm_head(model.model.norm(torch.stack(outputs)))
        probabilities[point] = logits[:, candidates].double().softmax(1)[:, column].numpy()
        for hook in hooks:
            hook.remove()

    def score(kept):
        points = donors or grid
        mixed = [tuple(own[i] if i in kept else point[i] for i in range(3)) for point in points]
        weights = None if donors else [WEIGHTS[point[0]] for point in points]
        return np.average([probabilities[point] for point in mixed], 0, weights)

    def subsets(of):
        return [set(s) for size in range(len(of) + 1) for s in itertools.combinations(of, size)]

    def effect(*sets):
        return sum((-1) ** (len(s) - len(t)) * score(t) for s in sets for t in subsets(s))

    return {
        "prior": effect(()),
        "operand": effect((1,), (2,), (1, 2)),
        "operator": effect((0,)),
        "operand_operator": effect((0, 1), (0, 2), (0, 1, 2)),
        "total": probabilities[own],
        "joint": effect((0, 1, 2)),
    }


def assert_as_defined(found, expected):
    for i, groups in enumerate(expected):
        for name in EFFECT_GROUPS:
            np.testing.assert_allclose(found[name][i], groups[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        ("opt", {}),
        ("llama", {}),
        ("opt", {"prefix": "What is the sum of them? " * 6, "shots": [Problem("7 plus 9 is", 16)]}),
        ("chat", {"chat": True}),
    ],
)
def test_effects_are_as_defined(kind, format):
    model, tokenizer = tiny.model("llama"), tiny.chat_tokenizer() if kind == "chat" else tiny.tokenizer(kind)
    problems = held_out(OWN, 1)
    found = Probe(model, tokenizer, **format).answer_effects(problems)
    assert_as_defined(found, [by_definition(model, tokenizer, p) for p in as_problems(problems, Format(**format))])


def test_donors_stand_in_for_a_large_grid():
    model, tokenizer, problems = tiny.model("llama"), tiny.tokenizer(), held_out(OWN, 1)
    donors = [(TEMPLATES[t]["name"], a, b) for t, a, b in wordings_of(OWN)["add"].draw(6).tolist()]
    assert sorted(name.replace("sum", "add") for name, *_ in donors) == ["add", "add", "mul", "mul", "sub", "sub"]
    probe = Probe(model, tokenizer)
    found = probe.answer_effects(problems, donors=6, max_grid=63)
    assert_as_defined(found, [by_definition(model, tokenizer, problem, donors) for problem in problems])
    whole, many = probe.answer_effects(problems), probe.answer_effects(problems, donors=3000, max_grid=0)
    assert 0 < np.abs(whole["joint"] - many["joint"]).max() < 0.02


def test_a_hooked_model_and_an_adapter_give_their_own_effects():
    model, tokenizer, problems = tiny.model("llama"), tiny.tokenizer(), held_out(OWN, 1)
    adapted = tiny.adapted(model).eval()
    model.model.layers[1].mlp.register_forward_hook(lambda *io: io[2][:, -1].mul_(3) is None or None)
    probe = Probe(adapted, tokenizer)
    assert_as_defined(probe.answer_effects(problems), [by_definition(model, tokenizer, p) for p in problems])
    assert probe.route.path == "plain"


def test_a_prompt_has_the_same_effects_whatever_others_are_measured():
    probe = Probe(tiny.model("opt"), tiny.tokenizer())
    all_of_them, [alone] = held_out(ONE, 2), held_out(ONE, 1, ["div_3"])
    expected = probe.answer_effects(all_of_them)["joint"][all_of_them.index(alone)]
    np.testing.assert_allclose(probe.answer_effects([alone])["joint"][0], expected, atol=1e-6)


def test_wide_ranges_take_donors_by_themselves():
    problems = held_out(load_task("symbols", held_out_operands=[100, 10**9]), 2, ["add", "mul"])
    plan = EffectPlan(tiny.tokenizer(), problems, EffectSettings())
    assert len(plan.grids[0].rows) <= len(problems) * 8 * 16
    found = Probe(tiny.model("opt"), tiny.tokenizer()).answer_effects(problems)
    np.testing.assert_allclose(sum(found[name] for name in PARTS), found["total"], atol=1e-12)
    assert ((found["total"] > 0) & (found["total"] < 1)).all()


def test_random_weights_have_no_joint_effect():
    torch.manual_seed(0)
    config = hf.LlamaConfig(
        vocab_size=720, hidden_size=64, num_hidden_layers=4, num_attention_heads=4, intermediate_size=96
    )
    for model, kind in (hf.LlamaForCausalLM(config), "llama"), (tiny.model("opt"), "opt"), (tiny.model("gpt2"), "opt"):
        found = Probe(model, tiny.tokenizer(kind)).answer_effects(held_out(ONE, 20))
        assert np.abs(found["joint"].mean(0)).max() < 0.01


def planted(solve, task):
    """From its second block on, it names `solve(template, a, b)` with certainty."""
    model, tokenizer = tiny.model("llama"), tiny.tokenizer()
    problems = [task.problem(t.fill((a, b)), 1, t.name) for t in task.templates for a in (1, 2, 3) for b in (1, 2, 3)]
    points = [(t.name, a, b) for t in task.templates for a in (1, 2, 3) for b in (1, 2, 3)]
    answers = {tuple(e.ids): solve(*point) for e, point in zip(encode_probed(tokenizer, problems), points, strict=True)}
    model.lm_head.weight.data.zero_()
    model.model.norm.weight.data.fill_(1)
    for number in range(1, 10):
        [token] = tokenizer.encode(f" {number}", add_special_tokens=False)
        model.lm_head.weight.data[token, number] = 10
    rows = []
    model.model.embed_tokens.register_forward_hook(lambda _, args, out: rows.append(args[0].tolist()))

    def write(_block, _args, output):
        numbers = torch.tensor([answers.get(tuple(row), 0) for row in rows[-1]])
        return torch.nn.functional.one_hot(numbers, 32)[:, None].expand_as(output).to(output)

    model.model.layers[1].register_forward_hook(write)
    return model, tokenizer


SMALL = Task(name="small", templates=[TEMPLATES[0], TEMPLATES[3]], held_out_operands=(1, 3))


@pytest.mark.parametrize(
    ("solve", "used"),
    [
        (lambda name, a, b: 4, {"prior"}),
        (lambda name, a, b: a, {"prior", "operand"}),
        (lambda name, a, b: {"add": 4, "mul": 6}[name], {"prior", "operator"}),
        (lambda name, a, b: a + b if name == "add" else a * b, {*PARTS, "joint"}),
    ],
    ids=["nothing", "one operand", "the operation", "everything"],
)
def test_a_planted_solver_shows_up_in_its_own_groups(solve, used):
    found = Probe(*planted(solve, SMALL)).answer_effects(held_out(SMALL, 9))
    assert {name for name in (*PARTS, "joint") if np.abs(found[name][:, 1]).max() > 1e-6} == used
    if "joint" in used:
        assert found["total"][:, 1] == pytest.approx(1) and found["joint"][:, 1].mean() > 0.15


@given(st.integers(0, 4), st.booleans(), st.integers(0, 2**16))
def test_the_parts_add_up_and_a_missing_factor_leaves_gaps(operands, has_operation, seed):
    scores = np.random.default_rng(seed).random(2 ** (operands + has_operation))
    groups = dict(zip(EFFECT_GROUPS, effect_groups(scores, has_operation), strict=True))
    assert np.nansum([groups[name] for name in PARTS]) == pytest.approx(scores[-1]) == groups["total"]
    expected = {"operand": operands, "operator": has_operation, "operand_operator": operands and has_operation}
    for name, exists in (expected | {"joint": operands or has_operation}).items():
        assert np.isnan(groups[name]) != bool(exists)


def test_a_task_of_one_operation_has_a_joint_effect_of_its_operands():
    task = Task(name="sums", templates=TEMPLATES[:2], held_out_operands=(2, 5))
    found = Probe(tiny.model("opt"), tiny.tokenizer()).answer_effects(held_out(task, 2))
    assert np.isnan(found["operator"]).all() and np.isnan(found["operand_operator"]).all()
    assert np.abs(found["joint"]).max() > 1e-4


def test_problems_without_effects_say_why():
    tokenizer, settings = tiny.tokenizer("llama"), EffectSettings()
    alike = Task(name="alike", templates=[TEMPLATES[0]], held_out_operands=(5, 9))  # all sums begin with the digit 1
    plan = EffectPlan(tokenizer, [Problem("3 plus 4 is", 7), *held_out(alike, 1)], settings)
    assert not plan.grids and "no template" in plan.left_out[0] and "same token" in plan.left_out[1]
    with pytest.raises(InputError, match=r"3 plus 4.*no template"):
        Probe(tiny.model("llama"), tokenizer).answer_effects([Problem("3 plus 4 is", 7)])
    with pytest.raises(InputError, match="donors"):
        Probe(tiny.model("llama"), tokenizer).answer_effects(held_out(OWN, 1), donors=0)


def test_a_problem_that_was_edited_has_lost_its_template():
    [problem] = held_out(ONE, 1, ["add_5"])
    plan = EffectPlan(tiny.tokenizer(), [replace(problem, source="Now: " + problem.source)], EffectSettings())
    assert "no template" in plan.left_out[0]


def test_wordings_and_operations():
    assert {(len(w.templates), w.size) for w in wordings_of(ONE).values()} == {(4, 324)}
    two = load_task("two")
    assert {wording.size for wording in wordings_of(two).values()} == {29 * 9**3}
    values = {name: Fraction(value) for name, value in zip("abc", (101, 37, 11), strict=True)}
    results, operations = {t.name: eval(t.formula, {}, values) for t in two.templates}, operations_of(two)
    for first, second in itertools.combinations(results, 2):
        assert (operations[first] == operations[second]) == (results[first] == results[second])
    with pytest.raises(ValueError, match="one wording, but not the same operands"):
        Task(
            name="x",
            templates=[TEMPLATES[0] | {"wording": 1}, {"name": "y", "formula": "a", "text": "{a} is", "wording": 1}],
        )


def test_choosing_templates_changes_no_held_out_prompt():
    mirrored = [
        {"name": name, "formula": "a + b", "text": text}
        for name, text in (("x", "{a} plus {b}"), ("y", "{b} plus {a}"))
    ]
    task = Task(name="mirrored", templates=mirrored)
    assert held_out(task, 20, ["y"]) == held_out(task, 20)[20:]

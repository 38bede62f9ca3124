import hashlib
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from focality import InputError, load_task
from focality.tasks.formula import Formula
from focality.tasks.sampling import Pool, Sampler, held_out
from focality.tasks.task import SHIPPED, Task

ONE, TWO = load_task("one"), load_task("two")
VALID_IN_1_TO_9 = [81] * 6 + [36] * 6 + [81] * 6 + [23] * 6
VALID_IN_1_TO_9 += [729, 729, 324, 324, 77, 324, 229, 609, 77, 138, 46, 138, 207, 324, 729]
VALID_IN_1_TO_9 += [729, 207, 44, 46, 324, 84, 629, 44, 609, 729, 84, 324, 609, 729]

formulas = st.recursive(
    st.sampled_from("abc2"),
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(lambda t: "({}{}{})".format(*t)),
    max_leaves=8,
)


def test_the_53_templates_have_the_known_numbers_of_problems():
    assert [len(Pool(task, t, [0], 9)) for task in (ONE, TWO) for t in task.templates] == VALID_IN_1_TO_9


def test_the_papers_held_out_sets():
    one, two = held_out(ONE, 20), held_out(TWO, 5)
    assert [sum(2 ** len(p.prompt.words) for p in problems) for problems in (one, two)] == [450_560, 3_133_440]
    assert held_out(ONE, 3) == [p for i, p in enumerate(one) if i % 20 < 3]
    assert {p.majority for p in two if p.template == "two_11"} == {1}
    # Published numbers are on these prompts, so no release and no version of numpy may change them.
    assert hashlib.sha256("\n".join(p.text for p in one + two).encode()).hexdigest()[:12] == "0a35df7acfa6"


@given(formulas, st.sampled_from([4, 10**9]))
def test_formulas_equal_pythons_fractions(text, largest):
    formula = Formula(f"a*{text}")
    rows = list(product([1, 2, largest], repeat=len(formula.operands)))
    for row, result in zip(rows, formula.whole_results(np.array(rows)), strict=True):
        try:
            names = dict(zip(formula.operands, map(Fraction, row), strict=True))
            exact = eval(f"a*{text}".replace("2", "two"), names | {"two": Fraction(2)})
        except ZeroDivisionError:
            exact = Fraction(0)
        assert result == (exact if exact > 0 and exact.denominator == 1 else 0)


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", "a ** b", "a.real", "a if b else c", "'a'", "a; b", "", "3", "True + a", "a\0", "1e999*a"],
)
def test_a_formula_is_only_arithmetic(text):
    with pytest.raises(InputError, match="formula"):
        Formula(text)


@given(
    st.text(max_size=12) | st.text("ab+-*/() 1.", max_size=12),
    st.text("{}ab []|1!", max_size=14) | st.just("{a} x {b}"),
)
def test_any_template_gives_problems_or_a_message(formula, text):
    with suppress(ValidationError):
        task = Task(name="t", templates=[{"name": "t", "formula": formula, "text": text}])
        assert all(p.answer > 0 and "{" not in p.text for p in Pool(task, task.templates[0], [0], 3))


def test_facts_are_the_same_up_to_reorderings_that_keep_the_function():
    def fact(text, *operands):
        return Formula(text).facts(np.array([operands]))[0]

    assert fact("a * b", 4, 2) == fact("a * b", 2, 4) != fact("a + b", 4, 2)
    assert fact("a / b", 4, 2) != fact("a / b", 2, 4)
    assert fact("a / (b / c)", 8, 4, 2) == fact("a / b * c", 8, 4, 2) == fact("a * b / c", 2, 8, 4)
    assert fact("a + b * c", 1, 2, 3) == fact("a * b + c", 3, 2, 1) != fact("a * b + c", 1, 2, 3)
    assert fact("a + b - c", 3, 5, 5) != fact("a * b / c", 3, 5, 5)


@pytest.mark.parametrize(("task", "count"), [(ONE, 3500), (TWO, 29000)])
def test_the_default_samples(task, count):
    kept_out = held_out(task, 5)
    samples = Sampler(kept_out)(task, count)
    assert len({p.text for p in samples} - {p.text for p in kept_out}) == count
    assert np.ptp(list(Counter(p.template for p in samples).values())) <= 1
    assert max(p.answer for p in samples) <= 1000
    assert max(int(word) for p in samples[:2000] for word in p.prompt.words if word.isdigit()) == 100
    assert Sampler(kept_out)(task, 99) == samples[:99] != Sampler(kept_out, seed=1)(task, 99)


def test_a_template_that_runs_out_gives_all_it_has():
    sample = Sampler(held_out(ONE, 5), max_operand=9)
    counts = Counter(p.template for p in sample(ONE, 1100))
    assert (counts["div_1"], counts["sub_1"], {counts["add_1"], counts["mul_6"]}) == (18, 31, {67, 68})
    with pytest.raises(InputError, match="only 1,206 exist"):
        sample(ONE, 1207)


def test_whole_facts_can_be_held_out():
    kept_out = held_out(ONE, 5)
    facts = {p.fact for p in kept_out}
    assert facts & {p.fact for p in Sampler(kept_out, max_operand=9)(ONE, 200)}
    assert not facts & {p.fact for p in Sampler(kept_out, max_operand=9, hold_out_facts=True)(ONE, 200)}
    with pytest.raises(InputError, match="besides the held-out facts"):
        Sampler(kept_out, max_operand=9, hold_out_facts=True)(ONE, 1100)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_tasks_can_be_probed(path):
    for problem in held_out(load_task(path), 5):
        assert len(problem.prompt.words) <= 16
        assert set(problem.prompt.roles) == {"operand", "operator", "context"}


def test_a_task_in_another_language(tmp_path):
    path = tmp_path / "suma.yaml"
    path.write_text(
        "operator_words: [más, no]\ntemplates:\n- name: 1\n  formula: x × y\n  text: ¿{y} MÁS {x}, no?\n", "utf-16"
    )
    [problem] = held_out(load_task(path), 1)
    y, _, x, _ = problem.prompt.words
    assert (problem.task, problem.answer) == ("suma", int(x) * int(y))
    assert problem.prompt.roles == ("operand", "operator") * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("templates: [", "not valid YAML"),
        ("- a", "not a task"),
        ("template: []", "template: Extra"),
        ("templates: []\ntemplates: []", "given twice"),
        ("templates: [{name: t, formula: a + b, text: 'Add {a}'}]", "the formula is"),
        ("templates: [{name: t, formula: a + b, text: '{a}{b}'}]", "touches another"),
        ("templates: [{name: t, formula: a, text: '{a} {a.__class__}'}]", "brace"),
        (
            "templates: [{name: t, formula: a, text: '{a}'}, {name: u, formula: b, text: '{b}'}]",
            "2 templates have the text",
        ),
        ("templates: !!python/object/apply:os.mkdir [MADE]", "not a valid task"),
    ],
)
def test_bad_task_files(tmp_path, content, cause):
    (tmp_path / "task.yaml").write_text(content.replace("MADE", str(tmp_path / "made")))
    with pytest.raises(InputError, match=cause):
        load_task(tmp_path / "task.yaml")
    assert not (tmp_path / "made").exists()

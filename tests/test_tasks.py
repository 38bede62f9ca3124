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
from focality.tasks.pools import Limits, TemplatePool
from focality.tasks.sampling import DataSettings, Sampler, Selection, held_out
from focality.tasks.shots import FormatSettings
from focality.tasks.task import Task
from focality.tasks.task_files import SHIPPED
from focality.tasks.wordings import wordings_of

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
    assert [
        len(TemplatePool(wordings_of(task)[t.name], t, [0], Limits(1, 9)))
        for task in (ONE, TWO)
        for t in task.templates
    ] == VALID_IN_1_TO_9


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
    rows = list(product([0, 1, 2, largest], repeat=len(formula.operands)))
    for row, result, is_whole in zip(rows, *formula.whole_results(np.array(rows)), strict=True):
        try:
            names = dict(zip(formula.operands, map(Fraction, row), strict=True))
            exact = eval(f"a*{text}".replace("2", "two"), names | {"two": Fraction(2)})
        except ZeroDivisionError:
            exact = Fraction(1, 2)
        assert is_whole == (exact.denominator == 1)
        assert not is_whole or result == exact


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
        assert all(p.answer > 0 and "{" not in p.text for p in TemplatePool(task, task.templates[0], [0], Limits(1, 3)))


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
    sample = Sampler(held_out(ONE, 5), data=DataSettings(max_operand=9))
    counts = Counter(p.template for p in sample(ONE, 1100))
    assert (counts["div_1"], counts["sub_1"], {counts["add_1"], counts["mul_6"]}) == (18, 31, {67, 68})
    with pytest.raises(InputError, match="only 1,206 were found"):
        sample(ONE, 1207)


def test_whole_facts_can_be_held_out():
    kept_out = held_out(ONE, 5)
    facts = {p.fact for p in kept_out}
    assert facts & {p.fact for p in Sampler(kept_out, data=DataSettings(max_operand=9))(ONE, 200)}
    assert not facts & {
        p.fact for p in Sampler(kept_out, data=DataSettings(max_operand=9, hold_out_facts=True))(ONE, 200)
    }
    with pytest.raises(InputError, match="besides the held-out facts"):
        Sampler(kept_out, data=DataSettings(max_operand=9, hold_out_facts=True))(ONE, 1100)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_tasks_can_be_probed(path):
    for problem in held_out(load_task(path), 5):
        assert len(problem.prompt.words) <= 16
        assert set(problem.prompt.roles) >= {"operand", "operator"}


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
        ("held_out_operands: [9, 1]\ntemplates: [{name: t, formula: a, text: '{a}'}]", "a range is"),
        ("operator_words: [a]", "either a list of `templates` or a `table`"),
        ("table: gone.csv", "Cannot read .*gone.csv"),
        ("templates: !!python/object/apply:os.mkdir [MADE]", "not a valid task"),
    ],
)
def test_bad_task_files(tmp_path, content, cause):
    (tmp_path / "task.yaml").write_text(content.replace("MADE", str(tmp_path / "made")))
    with pytest.raises(InputError, match=cause):
        load_task(tmp_path / "task.yaml")
    assert not (tmp_path / "made").exists()


def operands_of(problems):
    return {int(word) for problem in problems for word in problem.prompt.words if word.isdigit()}


def test_a_task_trains_on_two_digits_and_watches_three():
    task = load_task("symbols", train_operands=[10, 99], held_out_operands=[100, 999])
    kept_out = held_out(task, 50)
    samples = Sampler(kept_out)(task, 2000)
    assert {len(str(n)) for n in operands_of(kept_out)} == {3} and operands_of(samples) == set(range(10, 100))
    assert all(eval(p.text[:-1]) == p.answer > 0 for p in kept_out + samples)
    assert max(p.answer for p in samples) > 9000


@pytest.mark.parametrize(("zero", "negative"), list(product([False, True], repeat=2)))
def test_zero_and_negative_results(zero, negative):
    task = load_task("symbols", allow_zero=zero, allow_negative=negative)
    found = {p.text for t in task.templates for p in TemplatePool(wordings_of(task)[t.name], t, [0], Limits(0, 4, 3))}
    results = {
        f"{a}{sign}{b}=": eval(f"a{sign}b") for a, sign, b in product(range(5), "+-*/", range(5)) if b or sign != "/"
    }
    allowed = {1, 2, 3, *[0] * zero, *[-1, -2, -3] * negative}
    assert found == {text for text, result in results.items() if result in allowed}


def test_the_advice_for_huge_operands_works():
    with pytest.raises(InputError, match=r"lower data.max_operand \(1,000,000,000\), or raise data.max_result"):
        Sampler([], data=DataSettings(max_operand=10**9))(
            ONE.model_copy(update={"templates": ONE.templates[:7:6]}), 100
        )
    assert (
        len(
            Sampler([], data=DataSettings(max_operand=10**9, max_result=10**9))(
                ONE.model_copy(update={"templates": ONE.templates[:1]}), 100
            )
        )
        == 100
    )


@pytest.mark.parametrize("most", [9, 100])
def test_shots_are_no_held_out_facts_and_differ_in_their_operation(most):
    selection = Selection(task=load_task("symbols"), held_out=10, probe_prompts=1)
    [format] = FormatSettings(shots=8).by_task([selection], DataSettings(max_operand=most)).values()

    def fact(problem):
        a, sign, b = problem.prompt.words
        return sign, *(sorted([a, b]) if sign in "+*" else [a, b])

    assert Counter(fact(shot)[0] for shot in format.shots) == dict.fromkeys("+-*/", 2)
    assert not set(map(fact, format.shots)) & set(map(fact, selection.problems()[0]))


def test_a_folded_text_loses_its_last_line_break_and_a_literal_one_keeps_it(tmp_path):
    entry = "- name: {0}\n  formula: a\n  text: {1}\n    Say\n    {{a}}\n"
    (tmp_path / "t.yaml").write_text("templates:\n" + entry.format("folded", ">") + entry.format("literal", "|"))
    task = load_task(tmp_path / "t.yaml")
    assert [task.example(template).text for template in task.templates] == ["Say 1", "Say\n1\n"]


def test_a_table_names_its_facts_to_hold_them_out(tmp_path):
    rows = [
        f"{wording.format(land)},{land.upper()},{land}" for land in "abcdefgh" for wording in ("Seat of {}", "{} has")
    ]
    (tmp_path / "t.csv").write_text("\n".join(["prompt,answer,fact", *rows]))
    task, data = load_task(tmp_path / "t.csv"), DataSettings(hold_out_facts=True)
    selection = Selection(task=task, held_out=3, probe_prompts=0)
    kept_out = selection.problems()[0]
    seen = [*Sampler(kept_out, data=data)(task, 10), *FormatSettings(shots=5).by_task([selection], data)["t"].shots]
    assert not {p.answer for p in seen} & {p.answer for p in kept_out}
    (tmp_path / "t.csv").write_text("\n".join(["prompt,answer,note", *rows]))
    with pytest.raises(InputError, match="needs a column `fact`"):
        Sampler(kept_out, data=data)(load_task(tmp_path / "t.csv"), 10)

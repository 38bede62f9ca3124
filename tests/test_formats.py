"""Chat, shots, prefixes, digits, own roles and table tasks, from Python and through both commands."""

import copy
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from peft import PeftModel

from benchmarks import reference
from focality import InputError, Probe, Problem, load_run
from focality.models.tokens import Encoded
from focality.runs.about import About
from tests import tiny
from tests.accidents import STEP, kill_at
from tests.commands import ROOT, assert_same_run, run, train

SHOTS = [Problem("1+2=", 3), Problem("9-4=", 5)]


def chat(*contents):
    turns = [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]
    return tiny.chat_tokenizer().apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ({"prefix": "Add 7 up."}, "</s>Add 7 up. 8+3="),
        ({"prefix": "Sums:\n", "shots": SHOTS}, "</s>Sums:\n1+2=3\n9-4=5\n8+3="),
        ({"chat": True}, chat("8+3=") + "The answer is"),
        ({"chat": True, "reply": "", "prefix": "Add."}, chat("Add. 8+3=")),
        ({"chat": True, "reply": "x=", "shots": SHOTS}, chat("1+2=", "x=3", "9-4=", "x=5", "8+3=") + "x="),
    ],
)
def test_a_format_is_fixed_text_around_the_players(options, read):
    model, tokenizer = tiny.model("llama"), tiny.chat_tokenizer()
    [game] = Probe(model, tokenizer, **options)([Problem("8+3=", 11)])
    tokens = tokenizer(read, add_special_tokens=False, return_offsets_mapping=True)
    assert (game.words, game.sequence, list(game.token_ids)) == (("8", "+", "3"), read, tokens["input_ids"])
    player = {read.rindex("8+3=") + i + 1: i for i in range(3)}
    owners = [player.get(end, -1) for _, end in tokens["offset_mapping"]]
    [expected] = reference.row_by_row(model, [Encoded(tokens["input_ids"], owners)], 2)
    np.testing.assert_allclose(game.scores, expected, atol=1e-4)


def test_typed_markup_gives_what_the_chat_format_gives():
    probe = Probe(tiny.model(), tiny.chat_tokenizer())
    [typed], [set_] = (
        probe([chat("8 plus 3?")]),
        Probe(probe.model, probe.tokenizer, chat=True, reply="")(["\n8 plus 3?"]),
    )
    assert (typed.token_ids, typed.words) == (set_.token_ids, ("8", "plus", "3"))
    np.testing.assert_array_equal(typed.scores, set_.scores)


def test_a_reply_is_begun_as_the_template_writes_a_turn():
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = (
        "{% for t in messages %}{% if t.role == 'user' %}[INST] {{ t.content }} [/INST]"
        "{% else %} {{ t.content }} </s>{% endif %}{% endfor %}"
    )
    assert Probe(tiny.model(), tokenizer, chat=True)(["2+3"])[0].sequence == "[INST] 2+3 [/INST] The answer is"


def test_digits_as_players():
    model, tokenizer = tiny.model("llama"), tiny.tokenizer("llama")
    [game] = Probe(model, tokenizer, digits=True)(["15 plus 2.5 is"])
    [marked] = Probe(model, tokenizer)(["[[1]][[5]] plus [[2]].[[5]] is"])
    assert game.words == marked.words and game.roles.count("operand") == 4
    np.testing.assert_array_equal(game.scores, marked.scores)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"digits": True}, "only for a tokenizer that splits numbers"),
        ({"chat": True}, "no chat template"),
        ({"reply": "It is"}, "only used with the chat format"),
        ({"shots": 4}, "a list of Problems"),
        ({"shots": [Problem("12 plus 1 is", 13)]}, "gives away the answer"),
    ],
)
def test_bad_formats(options, cause):
    with pytest.raises(InputError, match=cause):
        Probe(tiny.model(), tiny.tokenizer(), **options)([Problem("1 plus 12 is", 13)])


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("models") / "chatty", tiny.model("llama")
    model.config.max_position_embeddings = 400
    model.save_pretrained(folder)
    tiny.chat_tokenizer().save_pretrained(folder)
    return folder


def analysis(out, *arguments):
    output = run("analyze", *arguments, "--out", out).succeeds()
    return output, pd.read_parquet(out / "focality.parquet")


@pytest.mark.slow
def test_a_run_in_a_format_resumes_and_its_checkpoint_reads_what_it_read(chatty, tmp_path):
    own = "curriculum=own", "tasks.own.file=symbols", "tasks.own.samples=40", "tasks.own.epochs=2"
    settings = *own, "format.chat=true", "format.shots=2", "format.prefix='Be brief.'", "probe.score=answer_log_odds"
    output = train(chatty, tmp_path / "whole", *settings).succeeds()
    assert re.search(r"Task own reads '</s><\|im_start\|>user\\nBe brief\..*explains the token ' ?\d+'", output)
    train(chatty, tmp_path / "run", *settings, before=kill_at(STEP, 5))
    run("train", f"resume={tmp_path / 'run'}", "format.shots=3").fails_with("format.shots was 2")
    run("train", f"resume={tmp_path / 'run'}").succeeds()
    assert_same_run(tmp_path / "run", tmp_path / "whole")

    stored = load_run(tmp_path / "run")
    assert stored.accuracy["sequence"].str.count("assistant\nThe answer is").eq(3).all()
    expected = stored.focality.query("epoch == 2 and template == 'mul'")
    _, again = analysis(tmp_path / "a", tmp_path / "run/checkpoints/epoch_002.ckpt", "--templates", "mul", "--count", 2)
    again = again[again["prompt"].isin(expected["prompt"])]
    assert again["sequence"].tolist() == expected["sequence"].tolist()
    np.testing.assert_allclose(again["value"], expected["value"], atol=1e-3)
    output, plain = analysis(
        tmp_path / "b", tmp_path / "run", "--no-chat", "--shots", 0, "--prefix", "", "--tasks", "own"
    )
    assert (plain["sequence"] == "</s>" + plain["prompt"].astype(str)).all() and "format plain" in output


def test_training_teaches_the_answer_where_it_is_graded(opt, tmp_path):
    """A model learns a table of text answers by heart, and plain transformers then gives them."""
    rows = [(f"[[{a}|subject]] [[{b}|relation]] of=", f"{b} sum") for a in "abcdef" for b in ("plus", "over")]
    pd.DataFrame(rows, columns=["Frage", "Antwort"]).to_excel(tmp_path / "facts.xlsx", index=False)
    own = "curriculum=own", f"tasks.own.file={tmp_path / 'facts.xlsx'}", "tasks.own.held_out=2"
    train(opt, tmp_path / "run", *own).fails_with("the columns are Frage, Antwort")
    own += ("tasks.own.columns={prompt:Frage,answer:Antwort}", "tasks.own.batch_size=1", "tasks.own.epochs=12")
    train(opt, tmp_path / "run", *own).fails_with("only 10 were found", "tasks.own.samples")
    learn = "tasks.own.samples=10", "tasks.own.probe_prompts=2", "lora.targets=[q_proj,v_proj,fc1,fc2]", "loggers=csv"
    train(opt, tmp_path / "run", *own, *learn, "optimizer.learning_rate=0.005").succeeds()

    found = load_run(tmp_path / "run")
    assert not set(found.samples["prompt"]) & set(found.accuracy["prompt"])
    model, tokenizer = PeftModel.from_pretrained(tiny.model(), tmp_path / "run/adapters/own"), tiny.tokenizer()
    last = found.accuracy.query("epoch == 12 and task == 'own'")
    for row in last.itertuples():
        ids = torch.tensor([tokenizer.encode(row.prompt)])
        written = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False)
        assert tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True) == row.continuation == row.answer
    assert last["correct"].tolist() == [True, True]

    types = ["relation", "subject", "relation_subject", "context_free"]
    assert found.focality["group"].unique().tolist()[:4] == types
    assert "focality/own/late/relation_subject" in pd.read_csv(tmp_path / "run/csv/version_0/metrics.csv")
    (tmp_path / "facts.xlsx").unlink()  # the run has its rows
    analysis(tmp_path / "out", tmp_path / "run", tmp_path / "run/checkpoints/epoch_001.ckpt")
    for name, column in ("by_layer", "group"), ("matched", "group"), ("differences", "measure"):
        assert set(pd.read_csv(tmp_path / "out" / f"{name}.csv")[column]) >= set(types)


def test_a_file_with_several_sets_of_roles_and_prompts_that_cannot_be_probed(opt, tmp_path):
    prompts = ["[[a|x]] [[b|y]] is", "[[a|x]] of 7 is", "3 plus 4 is", "1 " * 21, "[[Wh]]at is", "2 " * 22]
    pd.DataFrame({"prompt": prompts, "answer": ["a", 7, 7, 1, 2, 3]}).to_csv(tmp_path / "a.csv", index=False)
    output, table = analysis(tmp_path / "out", opt, "--prompts", tmp_path / "a.csv")
    assert "get only their accuracy: lines 5, 7" in output.partition("nodes to run")[0]
    assert "1 prompt(s) cannot be probed with this tokenizer" in output
    accuracy = pd.read_csv(tmp_path / "out" / "accuracy.csv")
    assert accuracy["not_probed"].notna().tolist() == [False] * 4 + [True, False] and table["prompt"].nunique() == 3

    by_layer = pd.read_csv(tmp_path / "out" / "by_layer.csv").query("layer == 2").set_index("group")
    games = Probe(tiny.model(), tiny.tokenizer())([Problem(p, a) for p, a in zip(prompts, ["a", 7, 7], strict=False)])
    by_type = pd.DataFrame([{name: r[1] for name, r in game.focality_by_type().items()} for game in games])
    assert by_layer["value"][by_type.columns].tolist() == pytest.approx(by_type.mean().tolist(), abs=1e-4)
    assert by_layer["prompts"][["x", "x_y", "operand", "context_free"]].tolist() == [2, 1, 2, 3]


def test_two_tasks_with_the_same_text_stay_apart(opt, llama, tmp_path):
    for name, space in ("tight", "false"), ("spaced", "true"):
        template = "{name: add, formula: a + b, text: '{a} plus {b}'}"
        (tmp_path / f"{name}.yaml").write_text(f"space_before_answer: {space}\ntemplates: [{template}]")
    tasks = "--tasks", f"{tmp_path / 'tight.yaml'},{tmp_path / 'spaced.yaml'}"
    _, table = analysis(tmp_path / "out", opt, llama, *tasks, "--score", "answer_log_odds")
    keys = ["target", "task", "layer"]
    expected = table.query("group == 'operator'").astype(dict.fromkeys(keys[:2], str)).groupby(keys)["value"].mean()
    assert expected.round(4).nunique() == 12
    for name in "by_layer", "compared":
        found = pd.read_csv(tmp_path / "out" / f"{name}.csv").query("group == 'operator'").groupby(keys)["value"].mean()
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_shots_from_a_file_leave_it_with_their_facts(opt, tmp_path):
    rows = [f"{a}+{b}=,{a + b}" for a in range(1, 5) for b in range(1, 5) if a != b]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    _, table = analysis(tmp_path / "out", opt, "--prompts", tmp_path / "a.csv", "--shots", 2)
    assert table["prompt"].nunique() == 8
    for sequence in table["sequence"].unique():
        facts = [frozenset(pair) for pair in re.findall(r"(\d)\+(\d)=", sequence)]
        assert len(set(facts)) == len(facts) == 3


def test_one_prompt_names_its_sequence_and_its_token(opt, tmp_path):
    prompt = "--prompt", "The [[sum|relation]] of [[3|subject]] is", "--score", "answer_log_odds"
    run("analyze", opt, *prompt).fails_with("needs an answer")
    output = run("analyze", opt, *prompt, "--answer", "plus", "--contrast", "over", "--out", tmp_path / "a").succeeds()
    assert "reads '</s>The sum of 3 is', and the probe explains the token ' plus' against ' over'" in output
    assert "relation_subject" in output
    assert "&lt;/s&gt;The sum of 3 is</span>" in (tmp_path / "a" / "report.html").read_text()


def old_run(tmp_path, change):
    """The run of the first release, as if its first template had been another."""
    folder = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "format_1") / "run"
    fields = json.loads((folder / "run.json").read_text())
    change(fields["selections"][0]["task"])
    (folder / "run.json").write_text(json.dumps(fields))
    return folder


def test_a_run_of_format_1_keeps_the_space_that_it_was_trained_with(tmp_path):
    folder = old_run(tmp_path, lambda task: task["templates"][0].update(text="{a}+{b}=\n"))
    one, two = (selection.task for selection in About.parse((folder / "run.json").read_text(), folder).selections)
    assert (one.templates[0].text, one.space_before_answer, two.space_before_answer) == ("{a}+{b}=", True, None)


def test_an_unfinished_run_whose_players_have_changed_is_measured_again(tmp_path):
    folder = old_run(tmp_path, lambda task: task["operator_words"].append("is"))
    (folder / "checkpoints" / "epoch_002.ckpt").unlink()
    shutil.rmtree(max(folder.glob("measurements/*")))
    output = run("train", f"resume={folder}", f"model.name={folder.parent / 'model'}").succeeds()
    assert "Epoch 1 was probed with other words as players" in output
    assert load_run(folder).controls.groupby("prompt")["roles"].agg(["nunique", "size"]).eq([1, 3]).all(axis=None)

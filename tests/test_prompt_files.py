import pytest

from focality import InputError
from focality.tasks.prompt_files import read_prompts

FIRST, SECOND = "Café, 4 times 250 is", "What is 5 over 2?"
CSV = f'prompt,answer\n"{FIRST}",1000\n{SECOND},2.5\n'


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(problem.text, problem.answer) for problem in read_prompts(tmp_path / name)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.replace("\n", "\r").replace("é", "e\u0301").replace("4 ", "4\u00a0")),
        ("a.tsv", f"prompt\tanswer\n{FIRST}\t1000\n{SECOND}\t2.50".encode("utf-16")),
        ("a.csv", f"sep=;\nMy prompts;;\n\n Answer ;PROMPT;note\n1000.0;{FIRST} ;x\n;;\n2.5;{SECOND};\n"),
        ("a.csv", CSV + CSV),
        ("a.csv", CSV.replace("1000", "1.0E+03")),
        ("a.jsonl", f'{{"prompt": "{FIRST}", "answer": 1e3}}\n\n{{"Question": "{SECOND}", "answer": "2.5"}}'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content) == [(FIRST, 1000), (SECOND, 2.5)]


def test_the_baseline_answer_must_come_twice_in_its_template(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,answer,template\n1+1,2,a\n1+2,3,a\n2+1,3,a\n4-1,3,b\n4-2,2,b\n")
    assert [problem.majority for problem in read_prompts(tmp_path / "a.csv")] == [3, 3, 3, None, None]


def test_answers_are_optional(tmp_path):
    assert read(tmp_path, "a.txt", f"{FIRST} \n\n{SECOND}") == [(FIRST, None), (SECOND, None)]
    assert read(tmp_path, "a.csv", CSV.replace(",2.5", "")) == [(FIRST, 1000), (SECOND, None)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV.encode("cp1252"), "save it as UTF-8"),
        ("a.csv", CSV.replace('"', ""), "line 2: more cells"),
        ("a.csv", CSV.replace('",', ","), "broken quote"),
        ("a.csv", "1 plus 1,2", "no header"),
        ("a.csv", "prompt;answer\n1 over 2;0,5", "line 2: the answer '0,5'"),
        ("a.csv", "prompt;answer\n1 over 2;1.250", "decimal or have thousands"),
        ("a.csv", CSV + f"{SECOND},3", "line 4: this prompt came before"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: not one JSON object"),
        ("a.jsonl", '{"text": "a"}', "line 1: there is no prompt"),
        ("a.csv", CSV + "Total,1002.5", "line 4: 'Total' looks like a row of totals"),
        ("a.txt", "1. What is 2+2?", "line 1: this looks like a list item"),
        ("a.txt", "\n", "has no prompts"),
        ("a.txt", "a " * 21, "line 1: .* 21 players"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)

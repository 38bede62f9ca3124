import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from focality import InputError
from focality.tasks.prompt_files import read_prompts

FIRST, SECOND = "Café, 4 times 250 is", "What is 5 over 2?"
CSV = f'prompt,answer\n"{FIRST}",1000\n{SECOND},2.5\n'
TABLE = pd.DataFrame({"Prompt": [FIRST, SECOND], "Answer": [1000, 2.5]})


def write(tmp_path, name, content):
    path = tmp_path / name
    if isinstance(content, pd.DataFrame):
        content.to_parquet(path) if name.endswith("parquet") else content.to_excel(path, index=False, startrow=2)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(tmp_path, name, content, **columns):
    return [(p.text, p.answer) for p in read_prompts(write(tmp_path, name, content), columns=columns).problems]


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
        ("a.json", json.dumps([{"query": FIRST, "response": "1,000"}, {"query": SECOND, "response": 2.5}], indent=1)),
        (
            "a.json",
            json.dumps({"note": "", "examples": TABLE.set_axis(["input", "target"], axis=1).to_dict("records")}),
        ),
        ("a.json", TABLE.to_json(orient="records", lines=True)),
        ("a.tsv", f"{FIRST}\t1,000\n{SECOND}\t2.5\n"),
        ("a.tsv", f"{FIRST}\t1000\t\n{SECOND}\t2.5\t"),
        ("a.parquet", TABLE),
        ("a.xlsx", TABLE),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content) == [(FIRST, "1000"), (SECOND, "2.5")]


def test_the_baseline_answer_must_come_twice_in_its_template(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,answer,template\n1+1,2,a\n1+2,3,a\n2+1,3,a\n4-1,3,b\n4-2,2,b\n")
    assert [problem.majority for problem in read_prompts(tmp_path / "a.csv").problems] == [*"333", None, None]


def test_answers_are_optional(tmp_path):
    assert read(tmp_path, "a.txt", f"{FIRST} \n\n{SECOND}") == [(FIRST, None), (SECOND, None)]
    assert read(tmp_path, "a.csv", CSV.replace(",2.5", "")) == [(FIRST, "1000"), (SECOND, None)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV.encode("cp1252"), "save it as UTF-8"),
        ("a.csv", CSV.replace('"', ""), "line 2: more cells"),
        ("a.csv", CSV.replace('",', ","), "broken quote"),
        ("a.csv", "1 plus 1,2,x", "no header, so the columns are 1, 2, 3.*--columns"),
        ("a.csv", "frage,antwort\n1 plus 1,2", "the columns are frage, antwort, and none.*--columns"),
        ("a.csv", "input,output,target\n1 plus 1,2,3", "output and target could each be the answer"),
        ("a.csv", "Question,Numbers\nnumber0 plus number1,3", "line 2: the column Numbers has no number for number1"),
        ("a.xlsx", TABLE.assign(Answer=date(2020, 1, 2)), "row 4: the column Answer holds a datetime"),
        ("a.csv", CSV.replace("2.5", "#DIV/0!"), "line 3: the answer #DIV/0! is a spreadsheet's error"),
        ("a.xlsx", CSV, "Cannot read .* as an Excel workbook"),
        ("a.parquet", CSV, "Cannot read .* as Parquet"),
        ("a.csv", "prompt;answer\n1 over 2;0,5", "line 2: the answer '0,5'"),
        ("a.csv", "prompt;answer\n1 over 2;1.250", "decimal or have thousands"),
        ("a.csv", CSV + "What is [[5 over|operand]] 2?,2.5", "line 4: this prompt came before"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"text": "a"}', "line 2: there is no prompt"),
        ("a.csv", CSV + "Total,1002.5", "line 4: 'Total' looks like a row of totals"),
        ("a.txt", "1. What is 2+2?", "line 1: this looks like a list item"),
        ("a.txt", "\n", "has no prompts"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content", "prompt", "answer"),
    [
        (
            "a.json",
            '[{"Body": "Ann has 3 figs", "Question": "How many?", "Answer": 3.0}]',
            "Ann has 3 figs How many?",
            "3",
        ),
        ("a.csv", "Question,Numbers,Answer,Body\nnumber1 by number0 ?,2.0 9.5,19,number1 by", "9.5 by 2 ?", "19"),
        ("a.jsonl", '{"context": "\\n\\nQ: 1 less 3?\\n\\nA:", "completion": " -2"}', "\n\nQ: 1 less 3?\n\nA:", " -2"),
        ("a.jsonl", '{"question": "9 by 200?", "answer": "9*200=<<1800>>1800\\n#### 1,800"}', "9 by 200?", "1800"),
        ("a.jsonl", '{"prompt": "Big", "answer": 9007199254740993.0}', "Big", str(2**53 + 1)),
        ("a.csv", "prompt,answer\n21+81=,0102", "21+81=", "0102"),
        ("a.csv", "prompt,answer\nFrance:,Paris", "France:", "Paris"),
        ("a.tsv", '他说"七"，加2得\t9', '他说"七"，加2得', "9"),
        ("a.parquet", pd.DataFrame({"input": ["Tenth"], "output": np.float32([0.1])}), "Tenth", "0.1"),
    ],
)
def test_the_shapes_of_published_sets(tmp_path, name, content, prompt, answer):
    assert read(tmp_path, name, content) == [(prompt, answer)]


def test_columns_can_be_picked_by_name_or_number(tmp_path):
    content = "Nr;Text;Frage;A+B\n1;Ein Hund.;Wie viele?;1"
    assert read(tmp_path, "a.csv", content, prompt="text+frage", answer="A+B") == [("Ein Hund. Wie viele?", "1")]
    assert read(tmp_path, "a.csv", "7,2,1 plus 1", prompt="3", answer="2") == [("1 plus 1", "2")]
    assert read(tmp_path, "a.tsv", "question\tanswer", prompt="1", answer="2") == [("question", "answer")]
    with pytest.raises(InputError, match=r"the columns are Nr, Text, Frage, A\+B, and none is 'B'"):
        read(tmp_path, "a.csv", content, prompt="Text", answer="B")


def test_whatever_is_not_read_or_not_probed_is_listed(tmp_path):
    rows = [f"{'1 ' * 21},1,x", "1+1,2,", "1+1,3,", "2+2,4,", f"{'2 ' * 30},5,", f"{'3 ' * 22},six,", "12 345,7,"]
    file = read_prompts(write(tmp_path, "a.csv", "\n".join(["prompt,answer,hint", *rows])))
    assert [problem.answer for problem in file.problems] == ["1", "4", "5", "six", "7"]
    notices = "\n".join(file.notices + file.obstacle_notices(file.problems))
    for said in "Not read: hint", "such as 'six'", "two answers: lines 3-4", "line 8. In '12 345'", "lines 2, 6-7":
        assert said in notices
    [notice] = read_prompts(write(tmp_path, "b.csv", "hot,cold\nprompt,answer\nbig,small")).notices
    assert "The header is line 2" in notice

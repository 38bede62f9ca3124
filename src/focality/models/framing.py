"""The text that a model reads: a prompt inside its format, and what stands between that and the answer."""

from datetime import date
from typing import Any, NamedTuple

import regex
from jinja2 import TemplateError

from focality.errors import InputError, blaming
from focality.tasks.answers import Answer, as_written
from focality.tasks.problem import Format, Problem

_PROMPT = "\ue000"  # a character for private use, which holds the prompt's place in a chat template
_TODAY = date(2024, 7, 26)  # some templates write the date, and results must not depend on the day
_NO_SPACE_AFTER = regex.compile(r"(?:[\r\n]|(?<!\s)[=＝])\Z")


class Framed(NamedTuple):
    text: str
    start: int  # where the prompt's own text would begin


class Framer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.special = {i: token.content for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special_texts = tuple(self.special.values())
        self._frames: dict[tuple[str, ...], tuple[str, str]] = {}

    def __call__(self, problem: Problem) -> Framed:
        """A chat template may trim the line breaks at a prompt's ends, so they go into the frame."""
        text, format = problem.text, problem.format
        core = text.strip()
        lead, _, trail = text.partition(core) if core else ("", "", text)
        key = format.digest, lead, trail
        if key not in self._frames:
            whole = (self._chat if format.chat else self._plain)(format, lead + _PROMPT + trail)
            before, found, after = whole.rpartition(_PROMPT)
            if not found:
                raise InputError("The tokenizer's chat template leaves the user's message out.")
            self._frames[key] = before, after
        before, after = self._frames[key]
        return Framed(before + core + after, len(before) - len(lead))

    def answer(self, problem: Problem, answer: Answer, after: str) -> str:
        """The answer with whatever stands between it and the text `after` which it comes."""
        written, space = as_written(answer), problem.space
        if problem.format.chat:  # it follows the reply's start there, and not the prompt that these were set for
            written, space = written.lstrip(), None
        if written[0].isspace():
            return written
        if space is None:
            space = self._takes_a_space(after)
        return " " * space + written

    def _takes_a_space(self, text: str) -> bool:
        return bool(text) and not (_NO_SPACE_AFTER.search(text[-2:]) or text.endswith(self._special_texts))

    def _plain(self, format: Format, prompt: str) -> str:
        solved = [shot.text + self.answer(shot, _answer_of(shot), shot.text) for shot in format.shots]
        return _after_prefix(format.prefix, "\n".join([*solved, prompt]))

    def _chat(self, format: Format, prompt: str) -> str:
        """Shots are earlier turns. The prefix opens the first turn, since not all templates have a system turn."""
        if not getattr(self._tokenizer, "chat_template", None):
            raise InputError(
                f"The tokenizer {self._tokenizer.name_or_path} has no chat template. Choose an instruction-tuned "
                "model, or leave the chat format out."
            )
        turns = []
        for shot in format.shots:
            answer = as_written(_answer_of(shot)).lstrip()
            reply = format.reply + " " * self._takes_a_space(format.reply) + answer
            turns += [{"role": "user", "content": shot.text}, {"role": "assistant", "content": reply}]
        turns.append({"role": "user", "content": prompt})
        turns[0]["content"] = _after_prefix(format.prefix, turns[0]["content"])
        if format.reply:  # as a turn of its own, since a template may put a space or a channel before its content
            turns.append({"role": "assistant", "content": format.reply})
        ending = {"continue_final_message" if format.reply else "add_generation_prompt": True}
        with blaming("The tokenizer's chat template failed", TemplateError, ValueError):
            return self._tokenizer.apply_chat_template(
                turns, tokenize=False, enable_thinking=False, strftime_now=_TODAY.strftime, **ending
            )


def _after_prefix(prefix: str, text: str) -> str:
    is_apart = not prefix or prefix[-1].isspace() or text[0].isspace()
    return prefix + " " * (not is_apart) + text


def _answer_of(shot: Problem) -> Answer:
    assert shot.answer is not None  # Format checks it
    return shot.answer

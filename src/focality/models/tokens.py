"""From problems to tokens: where a prompt ends and its answer begins, and which word owns each token.

The probe, accuracy and training all get their tokens here. Say that "8+3=" has the answer 11, and "8 + 3 =" too, and
that the tokenizer has a token for each sign:

    8 + 3 =  |  1 1          accuracy continues from the bar, and training learns what follows it
    8 + 3 =  |  ␣ 1 1        the probe reads on up to the first 1, its target, and so here it also reads the space
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from focality.errors import InputError
from focality.models.framing import Framed, Framer
from focality.models.published import published
from focality.models.tree import common_length
from focality.tasks.answers import Answer
from focality.tasks.problem import Problem
from focality.tasks.words import Prompt, has_number, shorten

FIXED = -1  # the owner of a token that is never masked
Span = tuple[int, int]


class Encoded(NamedTuple):
    """The probed sequence."""

    ids: list[int]
    owners: list[int]  # for each token, its player or FIXED
    target: int | None = None  # the answer's token that comes next
    contrast: int | None = None  # the token that the contrast has in its place

    @property
    def subsets(self) -> int:
        return 2 << max(self.owners)


class Asked(NamedTuple):
    """A probed sequence whose words do not matter, and the token that comes next."""

    ids: list[int]
    target: int
    spaces: int  # its last tokens that stand between the prompt and the answer


class Example(NamedTuple):
    prompt: list[int]
    answer: list[int]  # with a space before it, where that is a token, and the end token after it


class Cut(NamedTuple):
    """Where the probed sequence ends."""

    answer_token: int = 1  # before this token of the answer
    at_contrast: bool = False  # or, for a problem with a contrast, before the first token where the two differ


FIRST_TOKEN = Cut()


class Unprobeable(NamedTuple):
    reason: str


class _Tokens(NamedTuple):
    framed: Framed
    prompt: list[int]
    spans: list[Span]  # of the prompt's tokens, in the framed text
    answer: list[int]


def require_offsets(tokenizer: Any) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"{type(tokenizer).__name__} gives no character offsets, which are needed to match tokens to "
            "words. Use a tokenizer that has a tokenizer.json."
        )


def encode_examples(tokenizer: Any, problems: Sequence[Problem]) -> list[Example]:
    return [Example(t.prompt, [*t.answer, tokenizer.eos_token_id]) for t in _Encoder(tokenizer).tokens(problems)]


def encode_probed(
    tokenizer: Any, problems: Sequence[Problem], cut: Cut = FIRST_TOKEN, *, by_word: bool = False
) -> list[Encoded | Unprobeable]:
    """With `by_word`, tokens are owned by words even where a problem is grouped."""
    encoder, results = _Encoder(tokenizer), list[Encoded | Unprobeable]()
    for problem, tokens in zip(problems, encoder.tokens(problems), strict=True):
        try:
            results.append(encoder.probed(problem, problem.by_word if by_word else problem.prompt, tokens, cut))
        except InputError as error:
            results.append(Unprobeable(str(error)))
    return results


def encode_asked(tokenizer: Any, problems: Sequence[Problem]) -> Iterator[Asked]:
    """For problems with answers, cut before the first token of each."""
    encoder = _Encoder(tokenizer)
    for tokens in encoder.tokens(problems):
        read = encoder.spaces(tokens)
        yield Asked(tokens.prompt + tokens.answer[:read], [*tokens.answer, tokenizer.eos_token_id][read], read)


def texts_of(tokenizer: Any, sequences: Sequence[Sequence[int]]) -> list[str]:
    """With special tokens, and with every space where it is."""
    return tokenizer.backend_tokenizer.decode_batch(list(map(list, sequences)), skip_special_tokens=False)


def text_of_token(tokenizer: Any, token: int) -> str:
    """As it reads after other text. Some decoders drop the space of a first token, and half a character has no text."""
    lead = tokenizer.encode("a", add_special_tokens=False)
    before, after = texts_of(tokenizer, [lead, [*lead, token]])
    text = after.removeprefix(before)
    return text if text and "\ufffd" not in text else tokenizer.convert_ids_to_tokens(token) or f"token {token}"


class _Encoder:
    def __init__(self, tokenizer: Any) -> None:
        require_offsets(tokenizer)
        self._tokenizer, self._framer = tokenizer, Framer(tokenizer)
        self._piece = cache(lambda token: tokenizer.decode([token]))
        whole, bare = tokenizer.encode("1"), tokenizer.encode("1", add_special_tokens=False)
        self._start = whole[: whole.index(bare[0])]  # what the tokenizer puts before a text

    def _tokenize(self, texts: list[str]) -> list[tuple[list[int], list[Span]]]:
        batch = self._tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return list(zip(batch["input_ids"], batch["offset_mapping"], strict=True))

    def tokens(self, problems: Sequence[Problem]) -> Iterator[_Tokens]:
        """Prompt and answer are tokenized as one text, since their parts tokenize differently."""
        for start in range(0, len(problems), 1024):  # the tokenizer's own records are large
            some = problems[start : start + 1024]
            framed = [self._framer(problem) for problem in some]
            answers = [self._answer(problem, text) for problem, (text, _) in zip(some, framed, strict=True)]
            joined = self._tokenize([text + answer for (text, _), answer in zip(framed, answers, strict=True)])
            for problem, frame, answer, (ids, spans) in zip(some, framed, answers, joined, strict=True):
                yield self._split(problem, frame, ids, spans) or self._apart(problem, frame, answer)

    def _answer(self, problem: Problem, after: str) -> str:
        """Without one, a prompt with a number is cut as if a number followed. A lone space would force a digit."""
        answer: Answer | None = problem.answer
        if answer is None and has_number(problem.text):
            answer = 1
        return "" if answer is None else self._framer.answer(problem, answer, after)

    def _split(self, problem: Problem, framed: Framed, ids: list[int], spans: list[Span]) -> _Tokens | None:
        """None if one token holds both the end of the prompt and the start of what follows."""
        length = len(ids)
        while length and spans[length - 1][1] > len(framed.text):
            length -= 1
        if length < len(ids) and spans[length][0] < len(framed.text):
            return None
        # A chat template writes its own start token, and so may the user.
        start = [] if problem.format.chat or ids[: len(self._start)] == self._start else self._start
        return _Tokens(framed, start + ids[:length], [(0, 0)] * len(start) + spans[:length], ids[length:])

    def _apart(self, problem: Problem, framed: Framed, answer: str) -> _Tokens:
        """Alone, an answer could be given a space, so it is tokenized after a sign that it does not join."""
        sign = "1" if answer[0].isspace() else "\n"
        prompt, (ids, spans) = self._tokenize([framed.text, sign + answer])
        tokens = self._split(problem, framed, *prompt)
        assert tokens is not None
        return tokens._replace(answer=[token for token, (_, end) in zip(ids, spans, strict=True) if end > len(sign)])

    def spaces(self, tokens: _Tokens) -> int:
        """How many of the answer's first tokens hold nothing visible."""
        return len(list(takewhile(lambda token: not self._piece(token).strip(), tokens.answer)))

    def probed(self, problem: Problem, prompt: Prompt, tokens: _Tokens, cut: Cut) -> Encoded:
        contrast = None
        if cut.at_contrast and problem.contrast is not None:
            if cut.answer_token > 1:
                raise InputError(f"{shorten(problem.text)} has a contrast, which picks the answer's token by itself.")
            tokens, read, contrast = self._up_to_contrast(problem, tokens)
        else:
            read = self.spaces(tokens) + cut.answer_token - 1
            if cut.answer_token > 1 and (problem.answer is None or read >= len(tokens.answer)):
                raise InputError(f"The answer to {shorten(problem.text)} has no token {cut.answer_token}.")
        target = None if problem.answer is None else [*tokens.answer, self._tokenizer.eos_token_id][read]
        owners = self._owners(prompt, tokens)
        return Encoded(tokens.prompt + tokens.answer[:read], owners + [FIXED] * read, target, contrast)

    def _up_to_contrast(self, problem: Problem, tokens: _Tokens) -> tuple[_Tokens, int, int]:
        """The answer's tokens, how many of them the contrast shares, and the contrast's next. An end token follows."""
        assert problem.contrast is not None
        framed, end = tokens.framed, self._tokenizer.eos_token_id
        ours = self._answer(problem, framed.text)
        spacing = ours.removesuffix(ours.lstrip())  # the two must differ in themselves, and not in a space
        theirs = spacing + self._framer.answer(problem, problem.contrast, framed.text).lstrip()
        other = self._split(problem, framed, *self._tokenize([framed.text + theirs])[0])
        other = other or self._apart(problem, framed, theirs)
        if other.prompt != tokens.prompt:
            tokens, other = self._apart(problem, framed, ours), self._apart(problem, framed, theirs)
        shared = common_length(tokens.answer, other.answer)
        if tokens.answer == other.answer or (end is None and shared in (len(tokens.answer), len(other.answer))):
            raise InputError(f"The tokenizer cannot tell the answer to {shorten(problem.text)} from its contrast.")
        return tokens, shared, [*other.answer, end][shared]

    def _owners(self, prompt: Prompt, tokens: _Tokens) -> list[int]:
        offset, first_player = tokens.framed.start, prompt.players[0].start
        owners, player_at = [FIXED] * (len(tokens.prompt) + 1), _player_at(prompt)
        for i in reversed(range(len(tokens.prompt))):
            token, (start, end) = tokens.prompt[i], tokens.spans[i]
            if end - offset > first_player:
                owners[i] = _owner(prompt, player_at, start - offset, end - offset)
            if owners[i] == FIXED and end > 0 and not self._piece(token).strip(" "):
                owners[i] = owners[i + 1]  # a lone space belongs to the word after it
            elif owners[i] != FIXED and tokens.framed.text[start:end].strip() == self._framer.special.get(token):
                special = self._framer.special[token]
                raise InputError(
                    f"In {shorten(prompt.text)}, {special} is a special token, which is never masked. "
                    f"Write it as [[{special}|fixed]]."
                )
            elif end - offset <= first_player:
                break  # all before it is fixed
        if missing := set(range(len(prompt.players))) - set(owners):
            raise InputError(f"The tokenizer drops {prompt.words[min(missing)]!r} from {shorten(prompt.text)}.")
        return owners[:-1]


def _player_at(prompt: Prompt) -> list[int]:
    """For each character, its player or FIXED."""
    players = [FIXED] * len(prompt.text)
    for i, player in enumerate(prompt.players):
        for start, end, _ in player.parts:
            players[start:end] = [i] * (end - start)
    return players


def _owner(prompt: Prompt, player_at: list[int], start: int, end: int) -> int:
    touched = [i for i in dict.fromkeys(player_at[max(start, 0) : end]) if i != FIXED]
    if len(touched) > 1:
        first, second = (prompt.words[i] for i in touched[:2])
        advice = "Put a space between them, or join them with [[ ]]."
        if (first + second).isdigit() and len(first + second) == 2:
            advice = "Digits can be players only for a tokenizer that splits numbers into digits."
        raise InputError(
            f"In {shorten(prompt.text)}, the token {prompt.text[max(start, 0) : end]!r} spans both {first!r} and "
            f"{second!r}, so neither can be masked alone. {advice}"
        )
    return touched[0] if touched else FIXED


def mask_token(tokenizer: Any, mask: str | int | None) -> int:
    """The id of the token that the user names, or of the default one."""
    if mask is None:
        mask = published(tokenizer.name_or_path).mask or tokenizer.unk_token or tokenizer.eos_token
        if mask is None:
            raise InputError("The tokenizer has neither an unknown nor an end token. Name a mask token.")
    if isinstance(mask, int):
        if not 0 <= mask < len(tokenizer):
            raise InputError(f"The mask token id {mask} is not among the tokenizer's {len(tokenizer)}.")
        return mask
    token = tokenizer.backend_tokenizer.token_to_id(mask)
    ids = [token] if token is not None else tokenizer.encode(mask, add_special_tokens=False)
    if len(ids) != 1:
        raise InputError(f"The mask {mask!r} is {len(ids)} tokens. Name one token, or `mean` or `zero`.")
    return ids[0]

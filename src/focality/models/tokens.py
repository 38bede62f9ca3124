"""From text to tokens, and from tokens to the words that own them."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from focality.errors import InputError
from focality.models.families import published
from focality.tasks.words import Prompt, shorten

FIXED = -1  # the owner of a token that is never masked


class Encoded(NamedTuple):
    ids: list[int]
    owners: list[int]  # for each token, its player or FIXED

    @property
    def subsets(self) -> int:
        return 2 << max(self.owners)


class Example(NamedTuple):
    prompt: list[int]
    answer: list[int]  # with a space before it, where that is a token, and the end token after it


def require_offsets(tokenizer: Any) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"{type(tokenizer).__name__} gives no character offsets, which are needed to match tokens to "
            "words. Use a tokenizer that has a tokenizer.json."
        )


def _tokenize(tokenizer: Any, texts: Sequence[str], answers: Sequence[object]) -> list[tuple[list[int], list[Any]]]:
    """Ids and character spans of each prompt joined to its answer, since parts tokenize differently."""
    require_offsets(tokenizer)
    joined = [f"{text} {answer}" for text, answer in zip(texts, answers, strict=True)]
    tokens: list[tuple[list[int], list[Any]]] = []
    for start in range(0, len(joined), 4096):  # the tokenizer's own records are large
        batch = tokenizer(joined[start : start + 4096], return_offsets_mapping=True, verbose=False)
        tokens += zip(batch["input_ids"], batch["offset_mapping"], strict=True)
    return tokens


def encode_examples(tokenizer: Any, texts: Sequence[str], answers: Sequence[object]) -> list[Example]:
    examples = []
    for text, (ids, spans) in zip(texts, _tokenize(tokenizer, texts, answers), strict=True):
        answer = [i for i, (_, end) in enumerate(spans) if end > len(text)]
        examples.append(Example(ids[: answer[0]], [*ids[answer[0] : answer[-1] + 1], tokenizer.eos_token_id]))
    return examples


def encode_prompts(tokenizer: Any, prompts: Sequence[Prompt]) -> list[Encoded]:
    """Each prompt up to the token that predicts the first digit of an answer."""
    piece = cache(lambda token: tokenizer.decode([token]))
    texts = [prompt.text for prompt in prompts]
    encoded = []
    for prompt, (ids, spans) in zip(prompts, _tokenize(tokenizer, texts, [1] * len(texts)), strict=True):
        # Some tokenizers give a lone space the span of what follows it, so the token's own text decides.
        length = next(i for i, (_, end) in enumerate(spans) if end > len(prompt.text) + 1 and piece(ids[i]).strip())
        owners = [FIXED] * (length + 1)
        for i in reversed(range(length)):
            start, end = spans[i]
            owners[i] = _owner(prompt, start, end)
            if end > 0 and not piece(ids[i]).strip(" ") and owners[i] == FIXED:
                owners[i] = owners[i + 1]
        if missing := set(range(len(prompt.players))) - set(owners):
            raise InputError(f"The tokenizer drops {prompt.words[min(missing)]!r} from {shorten(prompt.text)}.")
        encoded.append(Encoded(ids[:length], owners[:length]))
    return encoded


def _owner(prompt: Prompt, start: int, end: int) -> int:
    touched = [i for i, player in enumerate(prompt.players) if player.start < end and start < player.end]
    if len(touched) > 1:
        first, second = (prompt.words[i] for i in touched[:2])
        raise InputError(
            f"In {shorten(prompt.text)}, the token {prompt.text[start:end]!r} spans both {first!r} and "
            f"{second!r}, so neither can be masked alone. Put a space between them, or join them with [[ ]]."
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

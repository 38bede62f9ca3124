"""Joining the words of a long prompt into few enough players for an exact game. It depends on the text alone."""

from itertools import pairwise

import regex

from focality.games.roles import CONTEXT
from focality.tasks.words import Phrase, Player, Prompt

GROUPED_PLAYERS = 12  # by default, for a prompt over the limit
_WITHIN_A_PHRASE = regex.compile(r"(?:[^\S\r\n]|['’])*")
_SENTENCE_END = regex.compile(r"[.!?]\p{P}*\s|[\r\n。！？]")


def fewest_players(prompt: Prompt) -> int:
    """Those that stand alone, and one for all other words."""
    alone = sum(_stands_alone(prompt, player) for player in prompt.players)
    return alone + (alone < len(prompt.players))


def grouped(prompt: Prompt, most: int) -> Prompt:
    """With at most so many players, which must not be below `fewest_players`.

    >>> prompt = Prompt.parse("Tom has 5 red apples. Then he eats 2 of them. How many are left?")
    >>> grouped(prompt, 12).words
    ('Tom has', '5', 'red apples', 'Then he eats', '2', 'of them', 'How many are left')
    >>> grouped(prompt, 6).words
    ('Tom has … red apples', '5', 'Then he eats', '2', 'of them', 'How many are left')
    """
    alone = [player for player in prompt.players if _stands_alone(prompt, player)]
    phrases = _along_punctuation(prompt)
    gaps = [_gap(prompt, first[-1], second[0]) for first, second in pairwise(phrases)]
    while len(alone) + len(phrases) > most:
        left = _next_to_merge([len(phrase) for phrase in phrases], gaps)
        phrases[left] += phrases.pop(left + 1)
        del gaps[left]
    joined = [_as_player(prompt, phrase) for phrase in phrases]
    return Prompt(prompt.text, tuple(sorted([*alone, *joined], key=lambda player: player.start)), prompt.marked)


def _stands_alone(prompt: Prompt, player: Player | Phrase) -> bool:
    """A word such as "120-page" has the role context, but it gives one of the problem's numbers too."""
    return player.role != CONTEXT or player.start in prompt.marked or prompt.text[player.start].isdigit()


def _along_punctuation(prompt: Prompt) -> list[list[int]]:
    """The runs of other words that have only spaces between them, by their indices."""
    phrases: list[list[int]] = []
    for i, player in enumerate(prompt.players):
        if _stands_alone(prompt, player):
            continue
        if phrases and _WITHIN_A_PHRASE.fullmatch(_between(prompt, phrases[-1][-1], i)):
            phrases[-1].append(i)
        else:
            phrases.append([i])
    return phrases


def _between(prompt: Prompt, first: int, second: int) -> str:
    return prompt.text[prompt.players[first].end : prompt.players[second].start]


def _gap(prompt: Prompt, first: int, second: int) -> tuple[bool, bool]:
    """How far apart two words are: whether a sentence ends between them, and whether another player stands there."""
    return bool(_SENTENCE_END.search(_between(prompt, first, second))), second > first + 1


def _next_to_merge(sizes: list[int], gaps: list[tuple[bool, bool]]) -> int:
    """The shortest phrase joins its closer neighbour, or else its shorter one. This gives the earlier of the two."""
    shortest = sizes.index(min(sizes))
    choices = [left for left in (shortest - 1, shortest) if 0 <= left < len(gaps)]
    return min(choices, key=lambda left: (gaps[left], sizes[left] + sizes[left + 1]))


def _as_player(prompt: Prompt, phrase: list[int]) -> Player | Phrase:
    if len(phrase) == 1:
        return prompt.players[phrase[0]]
    label = prompt.words[phrase[0]]
    for before, i in pairwise(phrase):
        between = _between(prompt, before, i)
        skips_text = i > before + 1 or regex.search(r"\w", between)
        label += " … " if skips_text else regex.sub(r"\s+", " ", between)
        label += prompt.words[i]
    return Phrase(tuple(part for i in phrase for part in prompt.players[i].parts), label)

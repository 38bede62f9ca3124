"""The roles of a prompt's words, and the types of set that follow from them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from focality.errors import InputError

CONTEXT, CONTEXT_FREE = "context", "context_free"
USUAL_ROLES = ("operand", "operator")
MAX_ROLES = 4  # besides context; they give 16 types
ORDER_SUMMARIES = ("low_order", "high_order")
_TAKEN = re.compile(r"context_free|low_order|high_order|order_\d+|accuracy")  # the tables' other groups


@dataclass(frozen=True)
class Typology:
    """A set's type is the roles that it touches. A context word has none.

    >>> Typology.of(["context", "subject", "relation"]).types
    ('relation', 'subject', 'relation_subject', 'context_free')
    """

    roles: tuple[str, ...]  # in alphabetical order

    @staticmethod
    @lru_cache(maxsize=256)
    def _of(names: frozenset[str]) -> "Typology":
        roles = USUAL_ROLES if names.issubset(USUAL_ROLES) else tuple(sorted(names))
        if len(roles) > MAX_ROLES:
            raise InputError(
                f"There are {len(roles)} roles ({', '.join(roles)}), and the limit is {MAX_ROLES} besides context."
            )
        typology = Typology(roles)
        for role in roles:
            if not re.fullmatch(r"[^\W\d_][\w-]*", role):
                raise InputError(f"{role!r} is no name for a role. Begin with a letter, and use no spaces or signs.")
        for name in typology.types[:-1]:
            if _TAKEN.fullmatch(name) or typology.types.count(name) > 1:
                raise InputError(f"The roles {', '.join(roles)} give a type the name {name}, which is taken.")
        return typology

    @classmethod
    def of(cls, word_roles: Iterable[str]) -> "Typology":
        """Without a role of the user's own, both usual roles count, so that all arithmetic has the same four types."""
        return cls._of(frozenset(word_roles) - {CONTEXT})

    @cached_property
    def touched(self) -> tuple[tuple[str, ...], ...]:
        """The roles of each type."""
        return (*(roles for size in range(len(self.roles)) for roles in combinations(self.roles, size + 1)), ())

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(map(_name, self.touched))

    @cached_property
    def role_sets(self) -> np.ndarray:
        """For each type, an integer whose bit i says that it touches role i."""
        return np.array([sum(1 << self.roles.index(role) for role in roles) for roles in self.touched])

    def type_of(self, word_roles: Collection[str]) -> str:
        """Of a set whose words have these roles."""
        return _name([role for role in self.roles if role in word_roles])

    def members(self, word_roles: np.ndarray) -> np.ndarray:
        """[..., n] roles to [roles, ...]: the set of the players that have each."""
        return np.stack([(word_roles == role) @ (1 << np.arange(word_roles.shape[-1])) for role in self.roles])


def _name(roles: Sequence[str]) -> str:
    return "_".join(roles) or CONTEXT_FREE


def set_types(word_roles: Sequence[str]) -> np.ndarray:
    """For each set of these words, its type's index in their typology."""
    typology, sets = Typology.of(word_roles), np.arange(1 << len(word_roles))
    touched = np.zeros(len(sets), np.uint8)
    for bit, members in enumerate(typology.members(np.array(word_roles))):
        touched[sets & members > 0] |= 1 << bit
    return np.argsort(typology.role_sets)[touched]


def types_among(prompts: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """All types of the prompts of one task, each prompt given by its words' roles."""
    typologies = set(map(Typology.of, prompts))
    own = sorted({role for typology in typologies for role in typology.roles} - set(USUAL_ROLES))
    if len(own) > MAX_ROLES:
        raise InputError(f"One task's prompts have {len(own)} roles ({', '.join(own)}), and the limit is {MAX_ROLES}.")
    touched = {roles for typology in typologies for roles in typology.touched}
    return tuple(dict.fromkeys(map(_name, sorted(touched, key=lambda roles: (not roles, len(roles), roles)))))


TYPES = Typology(USUAL_ROLES).types
SUMMARIES = (*TYPES, *ORDER_SUMMARIES)

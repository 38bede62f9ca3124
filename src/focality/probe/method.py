"""The choices that change the numbers. Results are only comparable under one method."""

from collections.abc import Sequence
from dataclasses import dataclass

from focality.errors import InputError, require_choice
from focality.models.tap_names import COMPONENTS, TAPS, require_tap_name

FEATURE_SCORES = ("cosine", "projection")
_OWN_TAPS = {"log_odds": "output", "answer_log_odds": "lens"}  # these read predictions, whatever tap is set
SCORES = (*FEATURE_SCORES, *_OWN_TAPS)
EMBEDDING_MASKS = ("mean", "zero")
ARITHMETICS = ("auto", "float32", "split", "float64")


def chosen_tap(tap: str, available: Sequence[str] = TAPS) -> str:
    """`auto` is the MLP's input, or the block's output for a model that lacks MLPs."""
    return tap if tap != "auto" else "mlp_input" if "mlp_input" in available else "residual"


@dataclass(frozen=True)
class Method:
    """Where features are read, how they are scored, and what stands in for a masked word."""

    tap: str = "mlp_input"
    score: str = "cosine"
    mask: str | int | None = None  # None is the model's default token
    answer_token: int = 1  # the probed sequence ends before this token of the answer

    def __post_init__(self) -> None:
        require_choice("score", self.score, SCORES)
        if self.tap != _OWN_TAPS.get(self.score):
            require_tap_name("tap", self.tap, (*TAPS, *COMPONENTS))
        object.__setattr__(self, "tap", _OWN_TAPS.get(self.score, self.tap))
        if not isinstance(self.answer_token, int) or self.answer_token < 1:
            raise InputError(f"The answer's tokens count from 1, so there is no token {self.answer_token!r}.")

    @property
    def reads_features(self) -> bool:
        """Otherwise it explains one token."""
        return self.score in FEATURE_SCORES

    @property
    def feature_tap(self) -> str:
        """The tap to use if its score is changed to one of features."""
        return self.tap if self.reads_features else "auto"

    def layers(self, blocks: int) -> int:
        """How many rows its scores have for a model of so many blocks."""
        return 1 if self.tap == "output" else blocks

    @property
    def mask_name(self) -> str:
        if self.mask is None:
            return "default"
        if isinstance(self.mask, int):
            return f"token {self.mask}"
        return self.mask if self.mask in EMBEDDING_MASKS else repr(self.mask)

    def __str__(self) -> str:
        token = f", answer token {self.answer_token}" if self.answer_token > 1 else ""
        return f"{self.tap}, {self.score}, mask {self.mask_name}{token}"

"""The choices that change the numbers. Results are only comparable under one method."""

from dataclasses import dataclass

from focality.errors import require_choice

TAPS = ("mlp_input", "attention_input", "residual")
SCORES = ("cosine", "projection", "log_odds")
EMBEDDING_MASKS = ("mean", "zero")
ARITHMETICS = ("float32", "split", "float64")


@dataclass(frozen=True)
class Method:
    """Where features are read, how they are scored, and what stands in for a masked word."""

    tap: str = "mlp_input"
    score: str = "cosine"
    mask: str | int | None = None  # None is the model's default token

    def __post_init__(self) -> None:
        require_choice("score", self.score, SCORES)
        require_choice("tap", self.tap, (*TAPS, "output") if self.score == "log_odds" else TAPS)
        if self.score == "log_odds":  # it reads the prediction, whatever tap is set
            object.__setattr__(self, "tap", "output")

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
        return f"{self.tap}, {self.score}, mask {self.mask_name}"

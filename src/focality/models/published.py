"""What the paper says of its models."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Published:
    """One of the paper's models: its mask token (Appendix B) and accuracy (Table 1)."""

    mask: str | None = None
    accuracy: dict[str, float] = field(default_factory=dict)
    revision: str | None = None


_PUBLISHED = {
    "facebook/opt-1.3b": Published("</s>", {"one": 0.067, "two": 0.053}),
    # The main branch is in float32, too large for a 24 GB card.
    "eleutherai/gpt-j-6b": Published("<|endoftext|>", {"one": 0.280, "two": 0.091}, revision="float16"),
    "meta-llama/llama-2-7b-hf": Published("<unk>", {"one": 0.777, "two": 0.178}),
    "codellama/codellama-7b-hf": Published("<unk>", {"one": 0.750, "two": 0.138}),
    "mathllms/mathcoder-l-7b": Published("<unk>", {"one": 0.780, "two": 0.126}),
    "mathllms/mathcoder-cl-7b": Published("<unk>", {"one": 0.707, "two": 0.127}),
    "eleutherai/llemma_7b": Published("<unk>", {"one": 0.881, "two": 0.222}),
}


def published(name: str) -> Published:
    """Looked up by id, so that one model's choices never carry over to another."""
    return _PUBLISHED.get(name.lower(), Published())

"""What the user asks of an analysis, and the method and format that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from focality.errors import blaming
from focality.models.tap_names import TAPS
from focality.probe.effect_settings import EffectSettings
from focality.probe.method import FEATURE_SCORES, Method, chosen_tap
from focality.runs.about import About
from focality.tasks.answers import Answer
from focality.tasks.shots import FormatSettings


@dataclass(frozen=True)
class Request:
    """`python analyze.py --help` explains each field. What is left out follows the first run or checkpoint."""

    tasks: Sequence[str] = ()
    templates: Sequence[str] = ()
    count: int | None = None
    accuracy_count: int | None = None
    prompts: Path | None = None  # a file, measured in place of the tasks
    prompt: Sequence[str] = ()  # texts to look at closely, one for each --prompt
    layer: int | None = None
    tap: str | None = None
    score: str | None = None
    mask: str | int | None = None
    sensitivity: bool = False
    noise: bool = False
    base_model: str | None = None
    accelerator: str = "auto"
    devices: int = 1
    arithmetic: str = "auto"
    cache: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # of `prompts`
    answer: Sequence[Answer] = ()  # one for each of `prompt`
    contrast: Sequence[Answer] = ()
    operator_words: Sequence[str] = ()
    answer_token: int | None = None
    chat: bool | None = None
    reply: str | None = None
    prefix: str | None = None
    shots: int | None = None
    digits: bool | None = None
    tokenizer: str | None = None
    effects: bool | None = None
    donors: int | None = None
    max_grid: int | None = None
    patch: bool = False
    sites: Sequence[str] = ()
    between: tuple[float, float] | None = None
    timeline: bool | None = None
    points: int | None = None
    players: int | None = None
    sample: int | None = None  # of `prompts`
    budget: int | None = None  # of coalitions, for each of `prompt`
    seed: int | None = None
    rules: bool = True
    tolerance: float | None = None

    @property
    def chooses_prompts(self) -> bool:
        return bool(self.tasks or self.templates or self.count is not None or self.accuracy_count or self.prompts)

    @property
    def wants_exact_games(self) -> bool:
        """For `prompt`. A budget bounds the work, so beside it a game is run only if its size is named."""
        return self.budget is None or self.players is not None

    @property
    def needs_weights(self) -> bool:
        """Whether even a run whose tables answer the rest has to be loaded."""
        return bool(self.prompt or self.sensitivity or self.noise or self.patch)

    @property
    def cache_folder(self) -> Path:
        return Path(self.cache or platformdirs.user_cache_path("focality")).expanduser()

    def is_answered_by(self, run: About) -> bool:
        """A run's tables answer a request unless it asks for another method, format or answer effects, or a file."""
        asked, stored = self.effect_settings(run), run.effects
        if asked.resampling != stored.resampling or (self.effects and not _covers(stored, run)):
            return False
        return self.method(run) == run.method and self.format(run) == run.prompt_format and not self.prompts

    def method(self, about: About | None, taps: Sequence[str] = TAPS) -> Method:
        """`taps` are those that all the models have."""
        stored = about.method if about else Method(chosen_tap("auto", taps))
        mask = stored.mask if self.mask is None else self.mask
        answer_token = stored.answer_token if self.answer_token is None else self.answer_token
        return Method(chosen_tap(self.tap or stored.feature_tap, taps), self.score or stored.score, mask, answer_token)

    def effect_settings(self, about: About | None) -> EffectSettings:
        """`--count 0` is accuracy alone. A run's checkpoint has the tasks that the run measured, if there were any."""
        stored = about.effects if about else EffectSettings()
        tasks = stored.tasks or None
        if self.effects is False or (self.effects is None and self.count == 0):
            tasks = []
        elif self.effects or self.tasks or self.prompts:
            tasks = None
        given = {name: value for name in ("donors", "max_grid") if (value := getattr(self, name)) is not None}
        return EffectSettings.of(stored.model_dump() | {"tasks": tasks} | given)

    def format(self, about: About | None) -> FormatSettings:
        stored = about.prompt_format.model_dump() if about else {}
        if self.chat is False:
            stored.pop("reply", None)
        given = {name: value for name in FormatSettings.model_fields if (value := getattr(self, name)) is not None}
        with blaming("Bad format", ValidationError):
            return FormatSettings.model_validate(stored | given)


def _covers(effects: EffectSettings, run: About) -> bool:
    return effects.tasks is None or all(selection.task.name in effects.tasks for selection in run.selections)


def other_methods(base: Method, masks: Sequence[str | None], taps: Sequence[str]) -> list[Method]:
    """`base`; every tap and score with its mask, but for the costly lens; both feature scores with each other mask."""
    methods = [base, *(replace(base, tap=tap, score=score) for score in (*FEATURE_SCORES, "log_odds") for tap in taps)]
    methods += [
        replace(base, tap=chosen_tap(base.feature_tap, taps), score=s, mask=mask)
        for mask in masks
        for s in FEATURE_SCORES
    ]
    return list(dict.fromkeys(methods))

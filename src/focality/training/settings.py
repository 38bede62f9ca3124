"""The settings of a run, which check themselves. Their defaults are in configs/train.yaml."""

from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from focality.probe.effect_settings import EffectSettings
from focality.probe.method import Method, chosen_tap
from focality.runs.about import StageSpan
from focality.tasks.sampling import DataSettings
from focality.tasks.shots import FormatSettings
from focality.tasks.task import ONE_OR_MORE, Checked, Names, OperandRange, Text


class ModelSettings(Checked):
    name: Text
    revision: Text | None = None
    tokenizer: Text | None = None
    shape: dict[str, Any] | None = None


class LoraSettings(Checked):
    rank: PositiveInt
    alpha: PositiveFloat
    dropout: Annotated[float, Field(ge=0, lt=1)]
    targets: Names | None
    start_from: Text | None


class OptimizerSettings(Checked):
    learning_rate: PositiveFloat
    max_grad_norm: PositiveFloat


class TaskSettings(Checked):
    file: Text
    samples: PositiveInt
    epochs: PositiveInt
    batch_size: PositiveInt
    held_out: PositiveInt
    probe_prompts: NonNegativeInt
    probe_templates: Names | None
    train_operands: OperandRange | None = None
    held_out_operands: OperandRange | None = None
    columns: dict[str, Text] | None = None


class StageSettings(Checked):
    name: Annotated[Text, Field(pattern=r"^\w[\w-]*$")]  # it names a folder
    mix: Annotated[dict[str, Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)]
    epochs: PositiveInt
    batch_size: PositiveInt


class CurriculumSettings(Checked):
    name: Annotated[Text, Field(pattern=r"^\w[\w-]*$")]
    stages: Annotated[list[StageSettings], Field(min_length=1)]

    def spans(self) -> tuple[StageSpan, ...]:
        ends = accumulate(stage.epochs for stage in self.stages)
        return tuple(
            StageSpan(name=stage.name, mix=stage.mix, start=end - stage.epochs, end=end)
            for stage, end in zip(self.stages, ends, strict=True)
        )


class RevisitSettings(Checked):
    recovery_share: float
    recovery_epochs: int
    replay_share: float


class ProbeSettings(Checked):
    tap: str
    score: str
    mask: Text | None
    answer_token: PositiveInt
    tasks: Names | None
    every_n_steps: PositiveInt | None
    keep_games: bool = False
    arithmetic: Literal["auto", "float32", "split", "float64"]

    @property
    def method(self) -> Method:
        return Method(chosen_tap(self.tap), self.score, self.mask, self.answer_token)


class TrainerSettings(Checked):
    accelerator: Literal["auto", "cpu", "cuda"]
    devices: PositiveInt
    num_nodes: PositiveInt
    precision: Annotated[Literal["auto", "32", "bf16-mixed", "16-mixed"], BeforeValidator(str)]
    accumulate_grad_batches: PositiveInt
    activation_checkpointing: bool
    compile: bool | Literal["auto"]


class WandbSettings(Checked):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Text
    entity: Text | None


class Settings(Checked):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    output_dir: Text | None
    resume: Text | None
    requeue: bool
    model: ModelSettings
    tuning: Literal["lora", "full", "scratch"] = "lora"
    lora: LoraSettings
    optimizer: OptimizerSettings
    data: DataSettings
    format: FormatSettings
    tasks: dict[str, TaskSettings]
    curriculum: CurriculumSettings
    revisit: RevisitSettings
    probe: ProbeSettings
    effects: EffectSettings = EffectSettings()
    trainer: TrainerSettings
    wandb: WandbSettings
    loggers: Annotated[list[Literal["csv", "tensorboard"]], ONE_OR_MORE] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        stages = self.curriculum.stages
        if len({stage.name.lower() for stage in stages}) < len(stages):
            raise ValueError("curriculum.stages: two stages have the same name")
        for task in [
            *(task for stage in stages for task in stage.mix),
            *(self.probe.tasks or ()),
            *(self.effects.tasks or ()),
        ]:
            if task not in self.tasks:
                raise ValueError(f"the task {task!r} is not one of those under `tasks`: {', '.join(self.tasks)}")
        if self.model.shape and self.tuning != "scratch":
            raise ValueError("model.shape needs tuning=scratch, since trained weights have a shape of their own")
        if (self.lora.start_from or self.lora.targets) and self.tuning != "lora":
            raise ValueError(f"lora.start_from and lora.targets are for LoRA, and tuning={self.tuning} has none")
        _ = self.probe.method
        return self

    @property
    def scratch_shape(self) -> dict[str, Any] | None:
        return self.model.shape or {} if self.tuning == "scratch" else None

    @property
    def measured_effects(self) -> EffectSettings:
        """A run that probes no task measures only accuracy, unless it names tasks for these."""
        is_accuracy_only = self.probe.tasks == [] and self.effects.tasks is None
        return self.effects.model_copy(update={"tasks": []}) if is_accuracy_only else self.effects

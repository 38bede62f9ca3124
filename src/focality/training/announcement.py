"""The lines that say what a run will do, before it does it."""

from focality.measure.cost import Cost, forward_seconds
from focality.models.hardware import pick_accelerator
from focality.models.loading import ModelSource
from focality.runs.folder import RunFolder
from focality.runs.recovery import Recovery
from focality.tasks.shots import FormatSettings
from focality.terminal import console, duration
from focality.training.callbacks.probe import InteractionProbe
from focality.training.curriculum import Curriculum
from focality.training.settings import TrainerSettings

VERY_LONG = 2 * 3600  # seconds


def announce_run(
    settings: TrainerSettings,
    format: FormatSettings,
    folder: RunFolder,
    source: ModelSource,
    curriculum: Curriculum,
    probe: InteractionProbe,
    cost: Cost,
    recovery: Recovery,
) -> None:
    accelerator, processes = pick_accelerator(settings.accelerator), settings.devices * settings.num_nodes
    schedule, done = curriculum.schedule, recovery.done
    console.print(f"Run      {folder.path}" + (f", from epoch {done}" if done else ""))
    console.print(f"Model    {source.name}, on {processes} × {accelerator}, training in precision {settings.precision}")
    for name, epochs, samples, batch_size in schedule.stages:
        console.print(f"Stage    {name}: {samples:,} samples, {epochs} epoch(s), batches of {batch_size}")
    console.print(
        f"Measure  accuracy on {len(probe.job.answered)} held-out prompts; "
        f"answer effects on {sum(bool(problem.origin) for problem in probe.job.with_effects)}, {cost.effects:,} nodes; "
        f"probe of {len(probe.job.probed)} prompts, {cost.probing:,} nodes ({probe.method})"
    )
    console.print(f"Format   {format}")
    for notice in cost.notices():
        console.print(f"Note     {notice}")

    ahead = [moment for moment in schedule.moments(probe.every_n_steps) if moment.epoch > done]
    each = cost.seconds(source.parts, accelerator, settings.devices, settings.num_nodes)
    measuring = each * (len(ahead) + len(recovery.unmeasured))
    if accelerator != "cpu":  # on a GPU, small training steps are not bound by arithmetic, so they cannot be estimated
        console.print(f"Time     about {duration(measuring)} for the measurements, besides training")
        return
    tokens_by_stage = [sum(len(p) + len(a) for p, a in examples) for examples in curriculum.examples]
    tokens = sum(tokens_by_stage[schedule.stage_index(epoch)] for epoch in range(done + 1, schedule.epochs + 1))
    # A training token goes forward and back, in smaller matrices.
    seconds = measuring + forward_seconds(2 * tokens / settings.num_nodes, source.parts, accelerator)
    console.print(f"Time     about {duration(seconds)}")
    if seconds > VERY_LONG:
        console.print("This will take very long without a GPU. For a run of minutes, add experiment=quick.")

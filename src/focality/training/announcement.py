"""The lines that say what a run will do, before it does it."""

from focality.errors import InputError
from focality.files import free_space
from focality.measure.cost import Cost, forward_seconds
from focality.models.hardware import pick_accelerator
from focality.models.loading import ModelSource
from focality.runs.about import About
from focality.runs.folder import RunFolder
from focality.terminal import console, disk_size, duration
from focality.training.callbacks.probe import InteractionProbe
from focality.training.checkpoint_space import most_checkpoint_bytes
from focality.training.curriculum import Curriculum
from focality.training.settings import Settings

VERY_LONG = 2 * 3600  # seconds
_TUNINGS = {"lora": "LoRA", "full": "all weights", "scratch": "all weights, from a random start"}


def announce_run(
    run: Settings,
    folder: RunFolder,
    source: ModelSource,
    curriculum: Curriculum,
    probe: InteractionProbe,
    cost: Cost,
    done: int,
    measurements: int,
) -> None:
    """`done` epochs have been trained, and so many `measurements` are still to be made."""
    settings, format = run.trainer, run.format
    accelerator, processes = pick_accelerator(settings.accelerator), settings.devices * settings.num_nodes
    schedule = curriculum.schedule
    console.print(f"Run      {folder.path}" + (f", from epoch {done}" if done else ""))
    console.print(f"Model    {source.name}, on {processes} × {accelerator}, training in precision {settings.precision}")
    console.print(f"Tuning   {_TUNINGS[run.tuning]}, at a learning rate of {run.optimizer.learning_rate:g}")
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

    each = cost.seconds(source.parts, accelerator, settings.devices, settings.num_nodes)
    measuring = each * measurements
    if accelerator != "cpu":  # on a GPU, small training steps are not bound by arithmetic, so they cannot be estimated
        console.print(f"Time     about {duration(measuring)} for the measurements, besides training")
        return
    head = source.parts.head_weights / source.parts.block_weights  # what it adds to a token that predicts another
    by_stage = [sum(len(p) + len(a) * (1 + head) for p, a in examples) for examples in curriculum.examples]
    tokens = sum(by_stage[schedule.stage_index(epoch)] for epoch in range(done + 1, schedule.epochs + 1))
    # A training token goes forward and back, in smaller matrices. Without LoRA, a third pass is for the weights.
    passes = 2 if run.tuning == "lora" else 3
    seconds = measuring + forward_seconds(passes * tokens / settings.num_nodes, source.parts, accelerator)
    console.print(f"Time     about {duration(seconds)}")
    if seconds > VERY_LONG:
        console.print("This will take very long without a GPU. For a run of minutes, add experiment=quick.")


def announce_disk(folder: RunFolder, about: About, source: ModelSource, game_bytes: int, measurements: int) -> None:
    """For what can be large. A run that would fill the disk is refused."""
    checkpoints = 0 if about.tuning == "lora" else most_checkpoint_bytes(about, source.skeleton)
    sizes = {"checkpoints": checkpoints, "games": game_bytes * measurements}
    if not any(sizes.values()):
        return
    needs = "up to " + " and ".join(f"{disk_size(size)} for {what}" for what, size in sizes.items() if size)
    written = sum(folder.checkpoint(epoch).stat().st_size for epoch in folder.checkpoint_epochs()) if checkpoints else 0
    if sum(sizes.values()) > (free := free_space(folder.path)) + written:
        raise InputError(f"The run needs {needs}, and the disk of {folder.path} has {disk_size(free)} free.")
    console.print(f"Disk     {needs}")

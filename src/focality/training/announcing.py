"""Saying what a run will do, before it does it."""

import numpy as np

from focality.models.decoding import answer_nodes
from focality.models.hardware import forward_seconds, pick_accelerator
from focality.models.loading import ModelSource
from focality.runs.folder import RunFolder
from focality.terminal import console, duration
from focality.training.curriculum import Curriculum
from focality.training.recorder import Recorder
from focality.training.settings import Settings

VERY_LONG = 2 * 3600  # seconds


def announce(
    settings: Settings, folder: RunFolder, source: ModelSource, curriculum: Curriculum, recorder: Recorder
) -> None:
    trainer, done = settings.trainer, curriculum.done
    accelerator, processes = pick_accelerator(trainer.accelerator), trainer.devices * trainer.num_nodes
    prompts = [problem.prompt for problem in recorder.probed]
    nodes = recorder.plan(prompts).nodes if prompts else 0
    answers = answer_nodes(source.config, source.tokenizer, [problem.text for problem in recorder.answered])
    lines = [
        f"Run      {folder.path}" + (f", from epoch {done}" if done else ""),
        f"Model    {source.name}, on {processes} × {accelerator}, training in precision {trainer.precision}",
        *(
            f"Stage    {s.name}: {len(s.prompts):,} samples, {s.epochs} epoch(s), batches of {s.batch_size}"
            for s in curriculum.stages
        ),
        f"Measure  accuracy on {len(recorder.answered)} held-out prompts; "
        f"probe of {len(prompts)} prompts, {nodes:,} nodes ({recorder.method})",
    ]
    console.print("\n".join(lines))
    if accelerator == "cpu":  # on a GPU, small steps are not bound by arithmetic, so this estimate would be wrong
        tokens = [sum(len(p) + len(a) for p, a in examples) for examples in curriculum.examples]
        epochs = range(done + 1, curriculum.ends[-1] + 1)
        steps = curriculum.steps_through(curriculum.ends[-1]) - curriculum.steps_through(done)
        probes = len(epochs) + 1 + (steps // recorder.every_n_steps if recorder.every_n_steps else 0)
        # A training token goes forward and back, in smaller matrices.
        work = 2 * np.sum([tokens[curriculum.stage_index(e)] for e in epochs]) + probes * (nodes + answers)
        seconds = forward_seconds(work / trainer.num_nodes, source.block_weights, accelerator)
        console.print(f"Time     about {duration(seconds)}")
        if seconds > VERY_LONG:
            console.print("This will take very long without a GPU. For a run of minutes, add experiment=quick.")

"""Training steps against transformers' Trainer with PEFT."""

import tempfile
import time
from typing import Any

import lightning
import numpy as np
import torch
import transformers

from benchmarks import work
from focality import LoraModule, load_task
from focality.models.adapters import with_lora
from focality.models.hardware import seconds
from focality.tasks.sampling import Sampler
from focality.training.curriculum import Curriculum, Stage

BATCH_SIZES = {"one": 16, "two": 32}


class Clock:
    """Notes each step's end and loss. The first third of the steps warm up."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.losses: list[Any] = []

    def tick(self) -> None:
        seconds(lambda: None)  # waits for the GPU
        self.times.append(time.perf_counter())

    @property
    def step(self) -> float:
        return float(np.diff(self.times[len(self.times) // 3 :]).mean())


def training(name: str, task: str, compile: Any = "auto") -> dict[str, str]:
    """Both sides take the same batches in the same order, with only LoRA's dropout on."""
    on_gpu, tokenizer, size = name == work.OPT_SHAPE, work.tokenizer_of(name), BATCH_SIZES[task]
    problems = Sampler(work.one() + work.two())(load_task(task), size * (300 if on_gpu else 15))
    curriculum = Curriculum([Stage(task, [p.text for p in problems], [p.answer for p in problems], 1, size)], tokenizer)

    def model() -> Any:
        base = work.model_of(name, float32=not on_gpu)
        for module in base.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0
            elif isinstance(getattr(module, "dropout", None), float):
                module.dropout = 0.0
        torch.manual_seed(0)
        return with_lora(base, 8, 32, 0.05)

    ours, theirs = Clock(), Clock()

    class OurClock(lightning.Callback):
        def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
            ours.tick()
            ours.losses.append(outputs["loss"])

    class TheirClock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            theirs.tick()

    lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=1,
        precision="16-mixed" if on_gpu else "32-true",
        max_epochs=1,
        barebones=True,
        callbacks=[OurClock()],
    ).fit(LoraModule(model(), compile=compile), curriculum)

    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"
    rows = [{"input_ids": p + a, "labels": [-100] * len(p) + a} for p, a in curriculum.shuffled(1)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            num_train_epochs=1,
            learning_rate=8e-4,
            use_cpu=not on_gpu,
            fp16=on_gpu,
            train_sampling_strategy="sequential",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = transformers.Trainer(model(), arguments, collator, rows, callbacks=[TheirClock()])
        trainer.remove_callback(transformers.PrinterCallback)
        their_loss = trainer.train().training_loss
    our_loss = float(torch.stack(ours.losses).mean())
    work.require(abs(our_loss / their_loss - 1) < 0.02, f"mean loss {our_loss} against {their_loss}")
    return {
        "ours": f"{ours.step * 1000:.0f} ms a step of {size}",
        "against Trainer": f"{theirs.step / ours.step:.2f}×",
        "mean loss": f"{our_loss:.4f} and {their_loss:.4f} (the dropout draws differ)",
    }

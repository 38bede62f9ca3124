"""Training steps against transformers' Trainer with PEFT, and accuracy against `generate`."""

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
from focality.models.decoding import greedy_answers
from focality.models.hardware import seconds
from focality.tasks.answers import MAX_ANSWER_TOKENS, is_complete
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


def training(name: str, task: str, compile: bool = False) -> dict[str, str]:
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


def generate(model: Any, tokenizer: Any, texts: list[str], batch_size: int) -> list[str]:
    """Batched greedy `generate` on prompts sorted by length. Each row stops at its first complete number."""
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    order, answers = sorted(texts, key=lambda text: len(tokenizer.encode(text))), {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        inputs = tokenizer(batch, return_tensors="pt", padding=True).to(model.device)

        def written(ids: torch.Tensor, width: int = inputs["input_ids"].shape[1]) -> list[str]:
            return tokenizer.batch_decode(ids[:, width:], skip_special_tokens=True)

        def stop(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([is_complete(text) for text in written(ids)], device=ids.device)

        end = tokenizer.eos_token_id
        options = {"max_new_tokens": MAX_ANSWER_TOKENS, "do_sample": False, "pad_token_id": end, "eos_token_id": end}
        answers |= zip(batch, written(model.generate(**inputs, stopping_criteria=[stop], **options)), strict=True)
    return [answers[text] for text in texts]


def accuracy(name: str) -> dict[str, str]:
    model, tokenizer = work.model_of(name), work.tokenizer_of(name)
    texts, answers = [problem.text for problem in work.one() + work.two()], {}
    our_time = seconds(lambda: answers.update(ours=greedy_answers(model, tokenizer, texts)))
    their_time, size = min(
        (seconds(lambda size=size: answers.update(theirs=generate(model, tokenizer, texts, size))), size)
        for size in (64, 160)
    )
    work.require(answers["ours"] == answers["theirs"], "the answers differ")
    return {
        "ours": f"{our_time:.1f} s for {len(texts)} prompts",
        "against generate": f"{their_time / our_time:.2f}× (batches of {size}, the same answers)",
    }

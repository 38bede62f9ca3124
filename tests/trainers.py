"""Training scripts as users write them, for transformers' Trainer and TRL's SFTTrainer."""

import datasets
import peft
import transformers as hf

TEXTS = [f"The sum of {a} and {b} is {a + b}" for a in range(10, 14) for b in range(10, 16)]  # 3 batches of 8
ARGUMENTS = {
    "per_device_train_batch_size": 8,
    "num_train_epochs": 2,
    "learning_rate": 0.01,
    "logging_steps": 1,
    "save_steps": 2,
    "report_to": "none",
    "disable_tqdm": True,
    "use_cpu": True,
}


def lora_config():
    return peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_dropout=0.1)


def trainer(base, folder, *callbacks, lora=False, streaming=False, **arguments):
    """The tiny OPT has dropout, so a callback that drew one random number would change its weights."""
    hf.set_seed(0)
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(base), hf.AutoTokenizer.from_pretrained(base)
    data = datasets.Dataset.from_dict(dict(tokenizer(TEXTS)))
    return hf.Trainer(
        peft.get_peft_model(model, lora_config()) if lora else model,
        hf.TrainingArguments(str(folder), **ARGUMENTS | arguments),
        hf.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        data.to_iterable_dataset() if streaming else data,
        callbacks=list(callbacks),
    )


def sft_trainer(base, folder, *callbacks, lora=False, **arguments):
    """With TRL's defaults: bfloat16 autocast, and gradient checkpointing."""
    import trl

    hf.set_seed(0)
    return trl.SFTTrainer(
        str(base),
        trl.SFTConfig(str(folder), **ARGUMENTS | arguments),
        train_dataset=datasets.Dataset.from_dict({"text": TEXTS}),
        callbacks=list(callbacks),
        peft_config=lora_config() if lora else None,
    )


def trained(made, **options):
    made.train(**options)
    return made

"""The names that are logged, which the dashboard plots against `epoch`."""

STAGE = "stage"  # counted from 1
LOSS, LEARNING_RATE, THROUGHPUT = TRAINING = "train/loss", "train/learning_rate", "train/samples_per_second"


def accuracy_key(task: str) -> str:
    return f"accuracy/{task}"


def untrained_key(task: str) -> str:
    return f"accuracy_on_untrained_facts/{task}"


def facts_trained_key(task: str) -> str:
    return f"facts_trained/{task}"


def effects_key(task: str, band_and_group: str) -> str:
    return f"effects/{task}/{band_and_group}"


def focality_key(task: str, band_and_group: str) -> str:
    return f"focality/{task}/{band_and_group}"


def figure_key(name: str) -> str:
    return f"figures/{name}"


def low_key(key: str) -> str:
    """The lower end of that key's 95% interval."""
    return f"low/{key}"


def high_key(key: str) -> str:
    return f"high/{key}"


def prompts_key(key: str) -> str:
    """How many prompts that key's value rests on."""
    return f"prompts/{key}"

import os

import pytest
import torch
from hypothesis import settings

from tests import commands, tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tiny models gain nothing from threads, and test processes run side by side
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "COLUMNS": "160"}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FOCALITY_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def opt(tmp_path_factory):
    """A model's folder."""
    return tiny.save(tmp_path_factory.mktemp("models") / "tiny-opt")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("models") / "tiny-llama", "llama", dtype=torch.bfloat16)


@pytest.fixture(scope="session")
def finished(opt, tmp_path_factory):
    """A finished run of one (2 epochs), two and recovery, with an offline W&B run. Do not change it."""
    folder = tmp_path_factory.mktemp("runs") / "finished"
    commands.train(opt, folder, "curriculum=recovery", "wandb.mode=offline").succeeds()
    return folder

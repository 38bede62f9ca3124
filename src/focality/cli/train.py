"""`python train.py` and `focality-train`."""

import os
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from focality import configs
from focality.cli.exit_messages import as_command, as_job
from focality.errors import InputError, blaming, one_line
from focality.runs.dotted_keys import flatten, is_under

OUT_OF_MEMORY = (
    "In training, raise trainer.accumulate_grad_batches or set trainer.activation_checkpointing=true. "
    "In the probe, lower tasks.NAME.probe_prompts. In loading, choose a smaller model."
)
HINTS = {
    "'model/": "for any other model, set model.name=ID_OR_FOLDER",
    "'tasks.own.": "a task of your own needs curriculum=own",
    "LexerNoViableAltException": "quote a value with ~ or other signs twice, as in output_dir=\"'~/runs/a'\"",
    "'task'": "a task is trained with curriculum=own tasks.own.file=NAME",
}


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra pass errors on rather than print their traceback
    with as_command(OUT_OF_MEMORY):
        try:
            _run()
        except HydraException as error:
            message = one_line(error).split(" Config search path")[0].split(" To append to your config")[0]
            cause = f" {one_line(error.__cause__).split(' full_key')[0]}" if error.__cause__ else ""
            hint = next((hint for sign, hint in HINTS.items() if sign in message), "--help lists the settings")
            raise InputError(f"{message}{cause} ({hint})") from error
        except RecursionError as error:
            raise InputError("Bad settings: a file or a value is nested too deep.") from error
        except RuntimeError as error:
            if 'Could not detect "srun"' in str(error):
                raise InputError("hydra/launcher=slurm needs a SLURM cluster, and `srun` is not here.") from error
            if type(error).__module__.startswith("submitit"):
                raise InputError(f"A job of the sweep failed: {one_line(error)}") from error
            raise
        except (OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(f"Bad settings: {one_line(error).split(' object_type')[0]}") from error


@hydra.main(f"pkg://{configs.__name__}", "train", version_base="1.3")
def _run(config: DictConfig) -> None:
    # A launcher may run a job in another process. After an error, as opposed to an exit, a sweep goes on.
    with as_job(OUT_OF_MEMORY):
        _job(config)


def _job(config: DictConfig) -> None:
    from focality.training.settings import Settings

    job = HydraConfig.get()
    with blaming("Bad settings", ValidationError):
        settings = Settings.model_validate(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))

    from focality.runs.folder import RunFolder
    from focality.training.entry import resume, train

    if job.mode == RunMode.MULTIRUN:
        if settings.trainer.devices * settings.trainer.num_nodes > 1 and "Slurm" not in job.launcher._target_:
            raise InputError(
                "--multirun cannot start several processes for a job. Use one command for each run, "
                "or hydra/launcher=slurm."
            )
        # Each job of a sweep has a new folder, so one that finds a run there has been queued again.
        settings = settings.model_copy(update={"output_dir": job.runtime.output_dir, "requeue": True})
    given = flatten(settings.model_dump())
    if settings.resume and RunFolder(settings.resume).has_only_samples():
        print(
            f"{settings.resume} was killed before it stored its settings, so it starts with those that are given now."
        )
        train(settings.model_copy(update={"output_dir": settings.resume, "resume": None}))
    elif settings.resume:
        # Defaults may differ from the stored settings. Only what the command line brought in counts.
        named = tuple(o.key_or_group for o in OverridesParser.create().parse_overrides(list(job.overrides.task)))
        defaults = flatten(Settings.model_validate(_defaults()).model_dump())
        resume(settings.resume, {k: v for k, v in given.items() if is_under(k, named) or v != defaults.get(k)})
    elif settings.requeue and settings.output_dir and RunFolder(settings.output_dir).has_begun():
        resume(settings.output_dir, given)
    else:
        train(settings)


def _defaults() -> Any:
    return OmegaConf.to_container(hydra.compose("train"), resolve=True)

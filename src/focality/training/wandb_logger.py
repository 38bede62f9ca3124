"""W&B as a Lightning logger. The run folder is the record, so nothing that goes wrong here may end the work."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from focality.errors import one_line
from focality.report.figure import Figure
from focality.terminal import console
from focality.training.log_keys import figure_key, high_key, low_key, prompts_key


class WandbLogger(Logger):
    """Unlike Lightning's own, it never waits for a login, plots against `epoch`, and survives W&B's failures.

    The mode `auto` is online if there are credentials, and offline if not. `options` go to `wandb.init`.
    """

    def __init__(self, folder: Path, mode: str = "auto", **options: Any) -> None:
        super().__init__()
        self._folder, self._mode, self._options = folder, mode, options
        self._run: Any = None
        self._has_started = self._has_warned = False

    @property
    def name(self) -> str:
        return self._options["project"]

    @property
    def version(self) -> str | None:
        return self._options.get("id")

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        with self._guarded():
            if run := self._started():
                run.config.update(params, allow_val_change=True)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """W&B drops what comes with a lower step than before, as after a resume, so it is given none."""
        with self._guarded():
            if run := self._started():
                run.log(dict(metrics))

    @rank_zero_only
    def log_figures(self, figures: Mapping[str, Figure], beside: Mapping[str, Any]) -> None:
        """`beside` has numbers or data frames for the same row."""
        with self._guarded():
            import wandb

            tables = {key: wandb.Table(dataframe=v) for key, v in beside.items() if isinstance(v, pd.DataFrame)}
            self.log_metrics({**beside, **tables, **{figure_key(k): figure.plotly() for k, figure in figures.items()}})

    @rank_zero_only
    def finalize(self, status: str) -> None:
        run, self._run = self._run, None
        if run:
            with self._guarded():
                run.finish(int(status != "success"))

    def _started(self) -> Any:
        if not self._has_started:
            self._has_started = True
            self._start()
        return self._run

    def _start(self) -> None:
        import wandb

        settings = wandb.Settings(silent=True, console="off", disable_git=True, save_code=False, init_timeout=30)
        options: dict[str, Any] = self._options | {"dir": self._folder, "settings": settings, "resume": "allow"}
        if self._mode in ("auto", "online"):
            with self._guarded():
                if wandb.login(prompt=False, verify=False):
                    self._run = wandb.init(mode="online", **options)
                    console.print(f"W&B: {self._run.url}")
        if self._run is None:
            self._run = wandb.init(mode="offline", **options)
            files = Path(self._run.dir).parent
            console.print(
                f"W&B is offline. View: `wandb leet {files}`. Upload: `wandb login`, then "
                f"`wandb sync {files.parent}/offline-run-*`."
            )
        self._run.define_metric("epoch")
        self._run.define_metric("*", step_metric="epoch")
        for key_of in low_key, high_key, prompts_key:  # the dashboard draws them, so they need no panels of their own
            self._run.define_metric(key_of("*"), step_metric="epoch", hidden=True)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                console.print(f"W&B failed, and the work goes on: {one_line(error)}")
            self._has_warned = True


def active_wandb() -> WandbLogger | None:
    """For the run that someone else has started in this process, if there is one."""
    if not (run := getattr(sys.modules.get("wandb"), "run", None)):
        return None
    logger = WandbLogger(Path(run.dir))
    logger._run, logger._has_started = run, True
    return logger


def wandb_logger(folder: Path, mode: str = "auto", **options: Any) -> WandbLogger | None:
    """None if W&B is disabled. The mode `auto` follows WANDB_MODE."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or even an offline run sends telemetry
    mode = os.environ.get("WANDB_MODE", mode) if mode == "auto" else mode
    return None if mode == "disabled" else WandbLogger(folder, mode, **options)

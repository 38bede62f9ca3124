"""W&B. The run folder is the record, so nothing that goes wrong here may end the work."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from focality.errors import describe
from focality.report.figure import Figure
from focality.terminal import console
from focality.training.keys import figure_key


class Tracker:
    """Logs to a W&B run while one is `open`, and does nothing otherwise."""

    def __init__(self) -> None:
        self._run: Any = None
        self._warned = False

    @contextmanager
    def open(self, folder: Path, mode: str = "auto", **options: Any) -> Iterator[None]:
        """`auto` follows WANDB_MODE; without it, it is online only if there are credentials."""
        mode = os.environ.get("WANDB_MODE", mode) if mode == "auto" else mode
        if mode != "disabled":
            with self._guarded():
                self._start(folder, mode, options)
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            if self._run is not None:
                with self._guarded():
                    self._run.finish(exit_code)
                self._run = None

    def _start(self, folder: Path, mode: str, options: dict[str, Any]) -> None:
        import wandb

        settings = wandb.Settings(silent=True, console="off", disable_git=True, save_code=False, init_timeout=30)
        options |= {"dir": folder, "settings": settings}
        if mode in ("auto", "online"):
            with self._guarded():
                if wandb.login(prompt=False, verify=False):
                    self._run = wandb.init(mode="online", resume="allow", **options)
                    console.print(f"W&B: {self._run.url}")
        if self._run is None:
            self._run = wandb.init(mode="offline", **options)
            files = Path(self._run.dir).parent
            console.print(f"W&B is offline. View: `wandb leet {files}`. Upload: `wandb login`, `wandb sync {files}`.")
        self._run.define_metric("epoch")
        self._run.define_metric("*", step_metric="epoch")

    def log(self, values: Mapping[str, Any], figures: Mapping[str, Figure] | None = None) -> None:
        if self._run is not None:
            import wandb

            with self._guarded():
                tables = {k: wandb.Table(dataframe=v) for k, v in values.items() if isinstance(v, pd.DataFrame)}
                self._run.log({**values, **tables, **{figure_key(k): f.plotly() for k, f in (figures or {}).items()}})

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                console.print(f"W&B failed, and the work goes on: {describe(error)}")
            self._warned = True

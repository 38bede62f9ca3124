"""A target's means, intervals and controls over its epochs, as the tidy tables that figures draw."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from focality.games.focality import BANDS, divide
from focality.runs.history import History
from focality.runs.schedule import Moment
from focality.stats.contrasts import contrast
from focality.stats.intervals import Estimate, estimate, wilson
from focality.stats.snapshot import Probed, Snapshot

ALL, UNTRAINED = "all prompts", "facts never trained on"
_EMPTY = ["task", "epoch", "subset", "band", "group", *Estimate._fields]  # the columns of a table with no rows


class Curves:
    """Each table has the columns `value`, `low`, `high` (the 95% interval) and `prompts`. A gap's rows are NaN.

    `snapshots` are the moments that have been read already, and it gains the others. So a run that keeps that dict
    reads each measurement once, however often it draws.
    """

    def __init__(self, history: History, snapshots: dict[Moment, Snapshot | None] | None = None) -> None:
        self.history, self.name, self.about = history, history.name, history.about
        self._snapshots = {} if snapshots is None else snapshots
        for moment in history.moments:
            if moment not in self._snapshots:
                tables = history.read(moment)
                self._snapshots[moment] = Snapshot.of(tables, self.about) if tables else None
        self.gaps = [moment for moment in history.moments if self._snapshots[moment] is None]
        self.measured = {moment: found for moment in history.moments if (found := self._snapshots[moment])}
        if not self.measured:
            history.latest()  # it names the cause
        self.last_moment, last = next(reversed(self.measured.items()))
        self.answers, self.probed = last.answers, last.probed  # the prompts are the same in every epoch
        self.readings, self.not_probed, self.cut_off = last.readings, last.not_probed, last.cut_off
        self._moments = [moment for moment in history.moments if moment.step <= self.last_moment.step]
        self.epochs = np.array([moment.epoch for moment in self._moments])
        self.layers = np.arange(1, self.about.layers + 1)
        self.is_run = len(history.moments) > 1  # rather than a model at one moment

    def at(self, moments: Sequence[Moment]) -> "Curves":
        return Curves(replace(self.history, moments=moments), self._snapshots)

    def thinned(self, most: int) -> "Curves":
        """At so many moments at most: first the ends of stages, then of epochs, then any others, evenly spaced."""
        if len(self._moments) <= most:
            return self
        ends = {0, self.last_moment.epoch, *(stage.end for stage in self.about.stages)}
        kept = {moment for moment in self._moments if moment.epoch in ends}
        for candidates in [moment for moment in self._moments if moment.epoch % 1 == 0], self._moments:
            others = [moment for moment in candidates if moment not in kept]
            count = max(0, min(len(others), most - len(kept)))
            kept.update(others[(2 * i + 1) * len(others) // (2 * count)] for i in range(count))
        return self.at([moment for moment in self._moments if moment in kept])

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """By task, subset and epoch. `baseline` is the accuracy of each template's most common answer."""
        tables = []
        for task, prompts in self.answers.items():
            subsets = {ALL: np.ones(len(prompts), bool)}
            untrained = ~prompts["fact_trained"].fillna(True).to_numpy(bool)
            if untrained.any() and (len(self.history.samples) or not untrained.all()):
                subsets[UNTRAINED] = untrained
            correct, hits = self._correct(task), prompts["majority_is_right"]
            for subset, chosen in subsets.items():
                labels = {"task": task, "subset": subset}
                table = self._with_change(correct[chosen], prompts[chosen], labels, of_accuracy=True)
                tables.append(table.assign(baseline=hits[chosen].mean()))
        return _at_least_wilson(_join(tables))

    @cached_property
    def accuracy_by_template(self) -> pd.DataFrame:
        tables = []
        for task, prompts in self.answers.items():
            templates = prompts["template"].to_numpy()
            by_template = pd.DataFrame(self._correct(task)).groupby(templates, sort=False)
            counts = by_template.count()
            shares = divide(by_template.sum().to_numpy(), counts.to_numpy())
            no_interval = np.full(shares.shape, np.nan)  # within one template, Wilson's alone fits
            found = Estimate(shares, no_interval, no_interval, counts.to_numpy())
            baselines = prompts["majority_is_right"].groupby(templates, sort=False).mean()
            table = _tidy(found, {"task": task}, template=counts.index, epoch=self.epochs)
            tables.append(table.assign(baseline=baselines.to_numpy().repeat(len(self.epochs))))
        return _at_least_wilson(_join(tables))

    @cached_property
    def by_band(self) -> pd.DataFrame:
        """R and low- and high-order κ by task, epoch and band of layers."""
        tables = []
        for task, probed in self.probed.items():
            values = self._band_means(task)
            table = self._with_change(values, probed.prompts, {"task": task}, band=BANDS, group=probed.summaries)
            tables.append(table.assign(**self._null_band(task, lambda probed: probed.null_by_band)))
        return _join(tables)

    @cached_property
    def by_layer(self) -> pd.DataFrame:
        """The same by layer. `null_low` to `null_high` is where R falls when roles go to random words."""
        tables = []
        for task, probed in self.probed.items():
            table = self._layer_table(task, lambda each: each.by_layer, {}, group=probed.summaries)
            tables.append(table.assign(**self._null_band(task, lambda probed: probed.null_by_layer)))
        return _join(tables)

    @cached_property
    def matched(self) -> pd.DataFrame:
        """R matched for order, by layer."""
        return _join(
            self._layer_table(task, lambda p: p.matched_by_layer, {}, group=probed.types)
            for task, probed in self.probed.items()
        )

    @cached_property
    def by_correctness(self) -> pd.DataFrame:
        """By layer, for the prompts that were answered right in that epoch, and for those answered wrong."""
        return _join(
            self._layer_table(task, lambda p, o=outcome: p.by_outcome[o], {"answered": outcome}, group=probed.summaries)
            for task, probed in self.probed.items()
            for outcome in probed.by_outcome
        )

    @cached_property
    def by_order(self) -> pd.DataFrame:
        """κ of each order by layer, averaged only over prompts with the same number of words."""
        return _join(
            self._layer_table(task, lambda p, n=n: p.by_words[n], {"words": n}, order=range(1, n + 1))
            for task, probed in self.probed.items()
            for n in probed.by_words
        )

    def _stacked(self, pick: Callable[[Snapshot], Any]) -> np.ndarray:
        """[epochs, ...]: an array of each snapshot, and NaN for a gap."""
        found = {moment: np.asarray(pick(snapshot), float) for moment, snapshot in self.measured.items()}
        gap = np.full(found[self.last_moment].shape, np.nan)
        return np.stack([found.get(moment, gap) for moment in self._moments])

    def _correct(self, task: str) -> np.ndarray:
        """[prompts, epochs], 0 or 1."""
        prompts = self.answers[task].index
        return self._stacked(lambda snapshot: snapshot.answers[task]["correct"].reindex(prompts)).T

    def _band_means(self, task: str) -> np.ndarray:
        """[prompts, epochs, BANDS, summaries]."""
        prompts = self.probed[task].prompts.index

        def in_order(snapshot: Snapshot) -> np.ndarray:
            probed = snapshot.probed[task]
            return probed.bands.means()[probed.prompts.index.get_indexer(prompts)]

        return self._stacked(in_order).swapaxes(0, 1)

    def _layer_table(
        self, task: str, pick: Callable[..., Estimate], labels: dict[str, Any], **axes: Any
    ) -> pd.DataFrame:
        value, low, high, prompts = self._stacked(lambda snapshot: pick(snapshot.probed[task])).swapaxes(0, 1)
        found = Estimate(value, low, high, np.nan_to_num(prompts).astype(int))
        return _tidy(found, {"task": task} | labels, epoch=self.epochs, layer=self.layers, **axes)

    def _null_band(self, task: str, pick: Callable[[Probed], np.ndarray]) -> dict[str, np.ndarray]:
        """Columns for a table of summaries. κ does not depend on roles, so it has none."""
        by_type = self._stacked(lambda snapshot: pick(snapshot.probed[task]))  # [epochs, rows, types, 2]
        edges = np.full((*by_type.shape[:2], len(self.probed[task].summaries), 2), np.nan)
        edges[:, :, : by_type.shape[2]] = by_type
        return {"null_low": edges[..., 0].ravel(), "null_high": edges[..., 1].ravel()}

    def _with_change(
        self, values: np.ndarray, prompts: pd.DataFrame, labels: dict[str, Any], of_accuracy: bool = False, **axes: Any
    ) -> pd.DataFrame:
        """From [prompts, epochs, ...]. The change since the first epoch is paired by prompt."""
        templates = prompts["template"].to_numpy()
        table = _tidy(estimate(values, templates), labels, epoch=self.epochs, **axes)
        change = contrast((values - values[:, :1])[None], None, templates, of_accuracy=of_accuracy).overall
        change.low[0] = change.high[0] = change.value[0]  # the first epoch is certain to equal itself
        return table.assign(change=change.value.ravel(), change_low=change.low.ravel(), change_high=change.high.ravel())


def _tidy(found: Estimate, labels: dict[str, Any], **axes: Any) -> pd.DataFrame:
    """A row for each cell of the estimate's arrays, whose axes are named in order."""
    found = found._replace(low=found.low.clip(0))  # neither accuracy nor focality is ever negative
    levels = [*([label] for label in labels.values()), *axes.values()]
    table = pd.MultiIndex.from_product(levels, names=[*labels, *axes]).to_frame(index=False)
    return table.assign(**{name: field.ravel() for name, field in found._asdict().items()})


def _join(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    tables = list(tables)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_EMPTY)


def _at_least_wilson(table: pd.DataFrame) -> pd.DataFrame:
    """Resampling finds no doubt where all answers agree."""
    low, high = wilson(table["value"].to_numpy(float), table["prompts"].to_numpy(float))
    return table.assign(low=np.fmin(table["low"], low).clip(lower=0), high=np.fmax(table["high"], high).clip(upper=1))


def stacked(targets: Sequence[Curves], table: str) -> pd.DataFrame:
    """One of the targets' tables, with the target and its method named in every row."""
    parts = []
    for target in targets:
        about = target.about
        labels = {"target": target.name, "tap": about.method.tap, "score": about.method.score, "mask": about.mask_token}
        part = getattr(target, table)
        parts.append(part.assign(**labels)[[*labels, *part.columns]])
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)


def by_template(values: Any, prompts: pd.DataFrame) -> pd.Series:
    """Indexed by template and prompt, so that two targets' values pair up."""
    return pd.Series(np.asarray(values), pd.MultiIndex.from_arrays([prompts["template"], prompts.index]))

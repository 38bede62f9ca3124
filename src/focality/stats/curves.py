"""A target's means, intervals and controls over its epochs, as the tidy tables that figures draw."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from focality.games.answer_effects import EFFECT_GROUPS
from focality.games.focality import BANDS, divide
from focality.runs.history import History
from focality.runs.schedule import Moment, moment_name, moment_of
from focality.runs.tables import INHERITED
from focality.stats.contrasts import contrast
from focality.stats.intervals import Estimate, at_least_wilson, estimate
from focality.stats.snapshot import Probed, Snapshot
from focality.stats.tidy import joined, tidy

ALL, UNTRAINED = "all prompts", "facts never trained on"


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
        self.answers, self.effects, self.probed = last.answers, last.effects, last.probed  # alike in every epoch
        self.no_effects, self.groupings = last.no_effects, last.groupings
        self.readings, self.not_probed, self.cut_off = last.readings, last.not_probed, last.cut_off
        self._moments = [moment for moment in history.moments if moment.step <= self.last_moment.step]
        self.epochs = np.array([moment.epoch for moment in self._moments])
        self.layers = np.arange(1, self.about.layers + 1)
        self.is_run = len(history.moments) > 1  # rather than a model at one moment

    @property
    def has_an_unknown_start(self) -> bool:
        """Whether it went on from an adapter that was trained elsewhere."""
        return bool(self.about.start_from) and not (self.history.samples["stage"] == INHERITED).any()

    def at(self, moments: Sequence[Moment]) -> "Curves":
        return Curves(replace(self.history, moments=moments), self._snapshots)

    def moment_of(self, epoch: float) -> Moment:
        return moment_of(epoch, self.measured, self.name)

    def name_of(self, epoch: float) -> str:
        """One of its moments in words, such as "step 143,000"."""
        return moment_name(next(moment for moment in self._moments if moment.epoch == epoch), self.about.axis)

    def thinned(self, most: int) -> "Curves":
        """At so many moments at most: first the ends of stages, then of epochs, then any others, evenly spaced."""
        if len(self._moments) <= most:
            return self
        ends = {self.epochs[0], self.last_moment.epoch, *(stage.end for stage in self.about.stages)}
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
            correct, hits = self.correct(task), prompts["majority_is_right"]
            for subset, chosen in subsets.items():
                labels = {"task": task, "subset": subset}
                table = self._with_change(correct[chosen], prompts[chosen], labels, of_accuracy=True)
                tables.append(table.assign(baseline=hits[chosen].mean()))
        return _at_least_wilson(joined(tables))

    @cached_property
    def accuracy_by_template(self) -> pd.DataFrame:
        return self._accuracy_by("template")

    @cached_property
    def accuracy_by_operation(self) -> pd.DataFrame:
        return self._accuracy_by("operation")

    def _accuracy_by(self, column: str) -> pd.DataFrame:
        tables = []
        for task, prompts in self.answers.items():
            correct, templates = self.correct(task), prompts["template"].to_numpy()
            keys = prompts[column].to_numpy(object)
            groups = pd.DataFrame(correct).groupby(keys, sort=False)
            counts = groups.count()
            if counts.empty:
                continue
            low, high = np.full((2, *counts.shape), np.nan)  # within one template, Wilson's interval alone fits
            for i in np.flatnonzero(prompts["template"].groupby(keys, sort=False).nunique() > 1):
                own = keys == counts.index[i]
                _, low[i], high[i], _ = estimate(correct[own], templates[own])
            found = Estimate(divide(groups.sum().to_numpy(), counts.to_numpy()), low, high, counts.to_numpy())
            baselines = prompts["majority_is_right"].groupby(keys, sort=False).mean()
            table = tidy(found, {"task": task}, **{column: counts.index}, epoch=self.epochs)
            tables.append(table.assign(baseline=baselines.to_numpy().repeat(len(self.epochs))))
        return _at_least_wilson(joined(tables))

    @cached_property
    def mistakes(self) -> pd.DataFrame:
        """By task, epoch, operation and kind, with the `share` of the operation's prompts. It has no intervals."""
        return joined(
            pd.DataFrame({"task": task, "epoch": moment.epoch}, table.index).join(table)
            for moment, snapshot in self.measured.items()
            for task, table in snapshot.mistakes.items()
            if len(table)
        )

    @cached_property
    def effects_by_band(self) -> pd.DataFrame:
        return joined(
            self._with_change(
                self.band_means(task, "effects"),
                found.prompts,
                {"task": task},
                signed=True,
                band=BANDS,
                group=EFFECT_GROUPS,
            )
            for task, found in self.effects.items()
        )

    @cached_property
    def effects_by_layer(self) -> pd.DataFrame:
        return joined(
            tidy(
                self._estimates(lambda snapshot, task=task: snapshot.effects[task].by_layer),
                {"task": task},
                signed=True,
                epoch=self.epochs,
                layer=range(1, len(found.by_layer.value) + 1),
                group=EFFECT_GROUPS,
            )
            for task, found in self.effects.items()
        )

    @cached_property
    def onset(self) -> pd.DataFrame:
        """The layer where the joint effect sets in, by task and epoch."""
        found = {task: self._estimates(lambda snapshot, t=task: snapshot.effects[t].onset) for task in self.effects}
        return joined(tidy(each, {"task": task}, epoch=self.epochs) for task, each in found.items())

    @cached_property
    def by_band(self) -> pd.DataFrame:
        """R and low- and high-order κ by task, epoch and band of layers."""
        tables = []
        for task, probed in self.probed.items():
            values = self.band_means(task, "probed")
            table = self._with_change(values, probed.prompts, {"task": task}, band=BANDS, group=probed.summaries)
            tables.append(table.assign(**self._null_band(task, lambda probed: probed.null_by_band)))
        return joined(tables)

    @cached_property
    def by_layer(self) -> pd.DataFrame:
        """The same by layer. `null_low` to `null_high` is where R falls when roles go to random words."""
        tables = []
        for task, probed in self.probed.items():
            table = self._layer_table(task, lambda each: each.by_layer, {}, group=probed.summaries)
            tables.append(table.assign(**self._null_band(task, lambda probed: probed.null_by_layer)))
        return joined(tables)

    @cached_property
    def matched(self) -> pd.DataFrame:
        """R matched for order, by layer."""
        return joined(
            self._layer_table(task, lambda p: p.matched_by_layer, {}, group=probed.types)
            for task, probed in self.probed.items()
        )

    @cached_property
    def by_correctness(self) -> pd.DataFrame:
        """By layer, for the prompts that were answered right in that epoch, and for those answered wrong."""
        return joined(
            self._layer_table(task, lambda p, o=outcome: p.by_outcome[o], {"answered": outcome}, group=probed.summaries)
            for task, probed in self.probed.items()
            for outcome in probed.by_outcome
        )

    @cached_property
    def by_order(self) -> pd.DataFrame:
        """κ of each order by layer, averaged only over prompts with the same number of words."""
        return joined(
            self._layer_table(task, lambda p, n=n: p.by_words[n], {"words": n}, order=range(1, n + 1))
            for task, probed in self.probed.items()
            for n in probed.by_words
        )

    def _stacked(self, pick: Callable[[Snapshot], Any]) -> np.ndarray:
        """[epochs, ...]: an array of each snapshot, and NaN for a gap."""
        found = {moment: np.asarray(pick(snapshot), float) for moment, snapshot in self.measured.items()}
        gap = np.full(found[self.last_moment].shape, np.nan)
        return np.stack([found.get(moment, gap) for moment in self._moments])

    def correct(self, task: str) -> np.ndarray:
        """[prompts, epochs], 0 or 1."""
        prompts = self.answers[task].index
        return self._stacked(lambda snapshot: snapshot.answers[task]["correct"].reindex(prompts)).T

    def band_means(self, task: str, kind: Literal["probed", "effects"]) -> np.ndarray:
        """[prompts, epochs, BANDS, groups]."""
        prompts = getattr(self, kind)[task].prompts.index

        def in_order(snapshot: Snapshot) -> np.ndarray:
            found = getattr(snapshot, kind)[task]
            return found.bands.means()[found.prompts.index.get_indexer(prompts)]

        return self._stacked(in_order).swapaxes(0, 1)

    def _estimates(self, pick: Callable[..., Estimate]) -> Estimate:
        value, low, high, prompts = self._stacked(pick).swapaxes(0, 1)
        return Estimate(value, low, high, np.nan_to_num(prompts).astype(int))

    def _layer_table(
        self, task: str, pick: Callable[..., Estimate], labels: dict[str, Any], **axes: Any
    ) -> pd.DataFrame:
        found = self._estimates(lambda snapshot: pick(snapshot.probed[task]))
        return tidy(found, {"task": task} | labels, epoch=self.epochs, layer=self.layers, **axes)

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
        table = tidy(estimate(values, templates), labels, epoch=self.epochs, **axes)
        change = contrast((values - values[:, :1])[None], None, templates, of_accuracy=of_accuracy).overall
        change.low[0] = change.high[0] = change.value[0]  # the first epoch is certain to equal itself
        return table.assign(change=change.value.ravel(), change_low=change.low.ravel(), change_high=change.high.ravel())


def _at_least_wilson(table: pd.DataFrame) -> pd.DataFrame:
    found = at_least_wilson(Estimate(*(table[field].to_numpy(float) for field in Estimate._fields)))
    return table.assign(low=found.low, high=found.high)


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

"""From a run's rows to the means, intervals and controls that figures draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from focality.games.focality import BANDS, SHUFFLES, SUMMARIES, TYPES, in_band, mean, summarise
from focality.report.statistics import Estimate, Estimator, estimate, estimate_change, wilson
from focality.runs.folder import Run
from focality.runs.tables import GROUPS

ALL, UNTRAINED = "all prompts", "facts never trained on"
_EMPTY = ["task", "epoch", "subset", "band", "group", *Estimate._fields]  # the columns of a table with no rows


@dataclass(frozen=True)
class Answers:
    """One task's prompts that have an answer."""

    prompts: pd.DataFrame  # template, answer, majority, fact_trained; indexed by prompt
    correct: np.ndarray  # [prompts, epochs], 0 or 1


@dataclass(frozen=True)
class Probed:
    """One task's probed prompts. A layer that has seen no attention is NaN."""

    prompts: pd.DataFrame  # template, roles, words; indexed by prompt
    summaries: np.ndarray  # [prompts, epochs, layers, SUMMARIES]
    orders: np.ndarray  # [prompts, epochs, layers, orders]
    matched: np.ndarray  # [prompts, epochs, layers, TYPES]
    shuffled: np.ndarray  # [epochs, layers, TYPES, SHUFFLES], the mean over prompts

    def in_bands(self, *bands: str, matched: bool = False) -> np.ndarray:
        """[prompts, epochs, SUMMARIES], or TYPES if matched for order."""
        values = self.matched if matched else self.summaries
        return mean(values[:, :, in_band(values.shape[2], *bands)], 2)


def by_template(values: np.ndarray, prompts: pd.DataFrame) -> pd.Series:
    """Indexed by template and prompt, so that two targets' values pair up."""
    return pd.Series(values, pd.MultiIndex.from_arrays([prompts["template"], prompts.index]))


def _tidy(found: Estimate, labels: dict[str, Any], **axes: Any) -> pd.DataFrame:
    table = pd.MultiIndex.from_product([*([v] for v in labels.values()), *axes.values()], names=[*labels, *axes])
    return table.to_frame(index=False).assign(**{name: part.ravel() for name, part in found._asdict().items()})


def _join(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_EMPTY)


def _positions(index: pd.Index, column: pd.Series) -> np.ndarray:
    return index.get_indexer(column.cat.categories)[column.cat.codes]


class Curves:
    """Tidy tables with the columns `value`, `low`, `high` (the 95% interval) and `prompts`."""

    def __init__(self, run: Run) -> None:
        self.run, self.name, self.about = run, run.name, run.about
        self.epochs = np.unique(run.accuracy["epoch"])
        self.is_run = len(self.epochs) > 1  # rather than a model at one moment
        self.layers = np.arange(1, run.about.layers + 1)

    @cached_property
    def answers(self) -> dict[str, Answers]:
        found = {}
        for task, rows in self.run.accuracy.dropna(subset="answer").groupby("task", observed=True):
            prompts = rows.drop_duplicates("prompt").astype({"prompt": str, "template": str}).set_index("prompt")
            correct = np.full((len(prompts), len(self.epochs)), np.nan)
            correct[_positions(prompts.index, rows["prompt"]), self.epochs.searchsorted(rows["epoch"])] = rows[
                "correct"
            ]
            found[task] = Answers(prompts[["template", "answer", "majority", "fact_trained"]], correct)
        return found

    @cached_property
    def probed(self) -> dict[str, Probed]:
        return {task: self._probed(task, rows) for task, rows in self.run.controls.groupby("task", observed=True)}

    def _probed(self, task: str, controls: pd.DataFrame) -> Probed:
        prompts = controls.drop_duplicates("prompt").astype({"prompt": str, "template": str}).set_index("prompt")
        prompts = prompts[["template", "roles"]].assign(words=prompts["roles"].str.split().str.len())
        shape, words = (len(prompts), len(self.epochs), len(self.layers)), prompts["words"].to_numpy()
        rows = self.run.focality.loc[self.run.focality["task"] == task, ["prompt", "epoch", "layer", "group", "value"]]
        values = np.full((*shape, len(TYPES) + words.max()), np.nan)
        cell = (_positions(prompts.index, rows["prompt"]), self.epochs.searchsorted(rows["epoch"]), rows["layer"] - 1)
        values[(*cell, _positions(pd.Index(GROUPS), rows["group"]))] = rows["value"]
        summaries, matched = np.empty((*shape, len(SUMMARIES))), np.full((*shape, len(TYPES)), np.nan)
        for n in np.unique(words):
            summaries[words == n] = summarise(*np.split(values[words == n, ..., : len(TYPES) + n], [len(TYPES)], -1))
        cell_of = _positions(prompts.index, controls["prompt"]), self.epochs.searchsorted(controls["epoch"])
        matched[cell_of] = np.stack(controls["matched"]).reshape(len(controls), -1, len(TYPES))
        shuffled = np.stack(
            [mean(np.stack(at["shuffled"], dtype=np.float32), 0) for _, at in controls.groupby("epoch")]
        )
        shuffled = shuffled.reshape(*shape[1:], len(TYPES), SHUFFLES)
        if self.about.first_layer_is_blind:
            values[:, :, 0] = summaries[:, :, 0] = matched[:, :, 0] = shuffled[:, 0] = np.nan
        return Probed(prompts, summaries, values[..., len(TYPES) :], matched, shuffled)

    def _over_epochs(
        self, values: np.ndarray, prompts: pd.DataFrame, labels: dict[str, Any], **axes: Any
    ) -> pd.DataFrame:
        found = estimate(values, prompts["template"].to_numpy())
        found = found._replace(low=found.low.clip(0))  # neither accuracy nor focality is ever negative
        return _tidy(found, labels, epoch=self.epochs, **axes)

    def _with_change(
        self, values: np.ndarray, prompts: pd.DataFrame, labels: dict[str, Any], estimator: Estimator, **axes: Any
    ) -> pd.DataFrame:
        """Adds the change since the first epoch, whose interval is paired: the same prompts before and after."""
        change = np.array(estimator(values - values[:, :1], prompts["template"].to_numpy())[:3])
        change[1:, 0] = change[0, 0]  # the first epoch is certain to equal itself
        columns = dict(zip(("change", "change_low", "change_high"), change.reshape(3, -1), strict=True))
        return self._over_epochs(values, prompts, labels, **axes).assign(**columns)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """By task, subset and epoch. `baseline` is the accuracy of each template's most common answer."""
        tables = []
        for task, answers in self.answers.items():
            prompts = answers.prompts
            subsets = {
                ALL: np.ones(len(prompts), bool),
                UNTRAINED: ~prompts["fact_trained"].fillna(True).to_numpy(bool),
            }
            for subset, chosen in subsets.items():
                if chosen.any() and (subset == ALL or len(self.run.samples) or not chosen.all()):
                    labels = {"task": task, "subset": subset}
                    table = self._with_change(answers.correct[chosen], prompts[chosen], labels, estimate_change)
                    tables.append(table.assign(baseline=(prompts["answer"] == prompts["majority"])[chosen].mean()))
        return _as_shares(_join(tables))

    @cached_property
    def accuracy_by_template(self) -> pd.DataFrame:
        tables = []
        for task, answers in self.answers.items():
            for template, prompts in answers.prompts.reset_index().groupby("template", sort=False):
                table = self._over_epochs(answers.correct[prompts.index], prompts, {"task": task, "template": template})
                baseline = (prompts["answer"] == prompts["majority"]).mean()
                tables.append(table.assign(baseline=baseline, low=np.nan, high=np.nan))  # Wilson's alone fits here
        return _as_shares(_join(tables))

    @cached_property
    def by_band(self) -> pd.DataFrame:
        """R and low- and high-order κ by task, epoch and band of layers."""
        tables = []
        for task, probed in self.probed.items():
            values = np.stack([probed.in_bands(band) for band in BANDS], 2)
            null = np.stack([mean(probed.shuffled[:, in_band(len(self.layers), band)], 1) for band in BANDS], 1)
            table = self._with_change(values, probed.prompts, {"task": task}, estimate, band=BANDS, group=SUMMARIES)
            tables.append(table.assign(**_null_band(null)))
        return _join(tables)

    @cached_property
    def by_layer(self) -> pd.DataFrame:
        """The same by layer. `null_low` to `null_high` is where R falls when roles go to random words."""
        return _join(
            [
                self._by_layer(p.summaries, p.prompts, {"task": task}).assign(**_null_band(p.shuffled))
                for task, p in self.probed.items()
            ]
        )

    @cached_property
    def matched(self) -> pd.DataFrame:
        """R matched for order, by layer."""
        return _join([self._by_layer(p.matched, p.prompts, {"task": task}) for task, p in self.probed.items()])

    @cached_property
    def by_correctness(self) -> pd.DataFrame:
        """By layer, for the prompts that were answered right in that epoch, and for those answered wrong."""
        tables = []
        for task in (task for task in self.probed if task in self.answers):
            probed, answers = self.probed[task], self.answers[task]
            correct = pd.DataFrame(answers.correct, answers.prompts.index).reindex(probed.prompts.index).to_numpy()
            for answered, outcome in ("right", 1), ("wrong", 0):
                values = np.where((correct == outcome)[..., None, None], probed.summaries, np.nan)
                tables.append(self._by_layer(values, probed.prompts, {"task": task, "answered": answered}))
        return _join(tables)

    @cached_property
    def by_order(self) -> pd.DataFrame:
        """κ of each order by layer, averaged only over prompts with the same number of words."""
        tables = []
        for task, probed in self.probed.items():
            for n, prompts in probed.prompts.reset_index().groupby("words"):
                values, labels = probed.orders[prompts.index, ..., :n], {"task": task, "words": n}
                tables.append(self._over_epochs(values, prompts, labels, layer=self.layers, order=range(1, n + 1)))
        return _join(tables)

    def _by_layer(self, values: np.ndarray, prompts: pd.DataFrame, labels: dict[str, Any]) -> pd.DataFrame:
        return self._over_epochs(values, prompts, labels, layer=self.layers, group=SUMMARIES[: values.shape[-1]])


def _as_shares(table: pd.DataFrame) -> pd.DataFrame:
    """Resampling finds no doubt where all answers agree, so an interval is at least Wilson's."""
    low, high = wilson(table["value"].to_numpy(float), table["prompts"].to_numpy(float))
    return table.assign(low=np.fmin(table["low"], low).clip(lower=0), high=np.fmax(table["high"], high).clip(upper=1))


def _null_band(shuffled: np.ndarray) -> dict[str, np.ndarray]:
    """[..., TYPES, SHUFFLES] to columns for [..., SUMMARIES]; κ does not depend on roles."""
    rest = [(0, 0)] * (shuffled.ndim - 2) + [(0, len(SUMMARIES) - len(TYPES))]
    edges = {"null_low": shuffled.min(-1), "null_high": shuffled.max(-1)}
    return {name: np.pad(edge, rest, constant_values=np.nan).ravel() for name, edge in edges.items()}

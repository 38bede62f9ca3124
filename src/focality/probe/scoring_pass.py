"""One pass over the rows of a group of prompts, from the model's features to every subset's scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from focality.errors import InputError
from focality.journal import Arrays, Journal
from focality.models.forward_pass import ForwardPass
from focality.probe.method import Method
from focality.probe.rows import Part, Rows
from focality.probe.scores import FeatureScorer, answer_log_odds, log_odds
from focality.team import Team


class Scored(NamedTuple):
    """One prompt under one method."""

    scores: np.ndarray  # [layers, subsets]
    explained: int  # the token that the scores are about, or -1
    contrast: int

    def require_finite(self, text: str) -> None:
        if not np.isfinite(self.scores).all():
            raise InputError(f"The model's activations are not finite on {text!r}.")


class ScoringPass:
    """It holds the anchors' features, and scores the other rows against them."""

    def __init__(self, forward: ForwardPass, rows: Rows, methods: Sequence[Method]) -> None:
        self._forward, self._rows, self._methods = forward, rows, methods
        self._taps = {method.tap for method in methods}
        self._anchors: dict[tuple[str, int], Tensor] = {}  # (tap, layer): [anchors, width]
        self._predicted = torch.zeros(rows.anchor_count, dtype=torch.long, device=forward.device)
        self._columns = np.cumsum([0, *(method.layers(forward.layers) for method in methods)])

    def run(self, team: Team, journal: Journal, name: str, advance: Callable[[float], None]) -> list[list[Scored]]:
        """For each prompt and each method, its game. `advance` gets the share of each piece of work.

        Every process runs the anchors, and the other packs are dealt out. The journal keeps them under `name`.
        """
        rows = self._rows
        anchors, others = rows.packs(self._forward.pack_size)
        scores = np.empty((rows.starts[-1], self._columns[-1]))  # [cells, each method's layers]

        for pack, features in Team().map(self._features, _named(f"{name}/anchors", anchors), journal):
            self._keep_anchors(pack, features)
            advance(rows.nodes_in(pack) / rows.nodes)
        for pack in anchors:
            scores[rows.cells(pack)] = self._score_anchors(pack)
        for pack, found in team.map(self._score, _named(f"{name}/rows", others), journal):
            scores[rows.cells(pack)] = found["scores"]
            advance(rows.nodes_in(pack) / rows.nodes)

        games = np.split(scores, rows.starts[1:-1])
        for game in games:
            game -= game[0].copy()  # only log-odds are not 0 at ∅ already
        explained = np.stack([self._explained(method) for method in self._methods], 1).tolist()
        return [
            [Scored(part, *tokens) for part, tokens in zip(np.split(game.T, self._columns[1:-1]), pairs, strict=True)]
            for game, pairs in zip(games, explained, strict=True)
        ]

    def _explained(self, method: Method) -> np.ndarray:
        """[prompts, 2]: the token that the method explains and its contrast, or -1 where there is none."""
        rows, none = self._rows, np.full(len(self._rows.full), -1)
        if method.tap == "output":
            return np.stack([self._predicted.cpu().numpy()[rows.full], none], 1)
        return np.stack([none, none] if method.reads_features else [rows.targets, rows.contrasts], 1)

    def _features(self, pack: slice) -> Arrays:
        found = {}

        def take(tap: str, layer: int, features: Tensor) -> None:
            found[f"{tap} {layer}"] = features

        self._forward.read(self._rows.part(pack).rows, self._taps, take, self._rows.stem)
        return {site: features.cpu().numpy() for site, features in found.items()}

    def _keep_anchors(self, pack: slice, found: Arrays) -> None:
        for site, array in found.items():
            tap, layer = site.split()
            features = self._forward.tensor(array)
            if (tap, int(layer)) not in self._anchors:
                self._anchors[tap, int(layer)] = features.new_empty(self._rows.anchor_count, features.shape[1])
            self._anchors[tap, int(layer)][pack] = features
            if tap == "output":
                self._predicted[pack] = self._forward.predictions(features)

    def _score_anchors(self, pack: slice) -> np.ndarray:
        """From the stored features: a second pass could round differently, and ∅ must match itself."""
        take, scores = self._scorer(self._rows.part(pack))
        for (tap, layer), features in self._anchors.items():
            take(tap, layer, features[pack])
        return scores.cpu().numpy()

    def _score(self, pack: slice) -> Arrays:
        part = self._rows.part(pack)
        take, scores = self._scorer(part)
        self._forward.read(part.rows, self._taps, take, self._rows.stem)
        return {"scores": scores.cpu().numpy()}

    def _scorer(self, part: Part) -> tuple[Callable[[str, int, Tensor], None], Tensor]:
        """A function that takes features, and the [cells, columns] scores that it fills."""
        forward, scorer = self._forward, FeatureScorer(self._forward, self._rows, part)
        scores = torch.empty(len(part.cells), self._columns[-1], dtype=torch.float64, device=forward.device)
        block_outputs: list[Tensor] = []

        def take(tap: str, layer: int, features: Tensor) -> None:
            readers = [i for i, method in enumerate(self._methods) if method.tap == tap]
            if tap == "lens":
                block_outputs.append(features)
                if len(block_outputs) == forward.layers:
                    [i] = readers
                    by_layer = answer_log_odds(forward, torch.stack(block_outputs), self._rows, part)
                    scores[:, self._columns[i] : self._columns[i + 1]] = by_layer
                return
            if tap == "output":
                tokens = self._predicted[forward.tensor(self._rows.full[part.prompt])]
                values = [log_odds(forward, features, part.row, tokens)] * len(readers)
            else:
                values = scorer([self._methods[i].score for i in readers], features, self._anchors[tap, layer])
            for i, value in zip(readers, values, strict=True):
                scores[:, self._columns[i] + layer] = value

        return take, scores


def _named(prefix: str, packs: Sequence[slice]) -> dict[str, slice]:
    return {f"{prefix} {pack.start}-{pack.stop}": pack for pack in packs}

"""A prompt's strongest sets in rows and its targets in columns, with a mark for what each has, gains and loses."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from focality.report.axes import HOVER_WIDTH, axis_spec, layout
from focality.report.chart import Chart, Key, Plot
from focality.report.colours import INK
from focality.report.labels import shortened, text, wrapped
from focality.stats.shared_sets import GAINED, KEPT, LOST

_SYMBOLS = {KEPT: "circle", GAINED: "triangle-up", LOST: "x"}
_SET_WIDTH = 32  # characters in a line


def shared_sets_chart(table: pd.DataFrame, targets: Sequence[str], colours: Mapping[str, str]) -> Chart:
    """`table` is from `shared_sets`. Columns have numbers, since names can be long, and the legend has the names."""
    row, sets = pd.factorize(table["words"])
    names = [f"{number}: {target}" for number, target in enumerate(targets, 1)]
    of_target, of_status, effects = (table[column].to_numpy() for column in ("target", "status", "effect"))
    traces = []
    for column, (target, name) in enumerate(zip(targets, names, strict=True)):
        for status, symbol in _SYMBOLS.items():
            own = np.flatnonzero((of_target == target) & (of_status == status))
            hovers = [
                f"{wrapped(sets[row[i]], HOVER_WIDTH)}: {status}<br>Interaction I: {effects[i]:+.3g}" for i in own
            ]
            trace = {"type": "scatter", "mode": "markers", "x": [column + 1] * len(own), "y": row[own].tolist()}
            trace |= {"name": text(name), "legendgroup": name, "text": hovers}
            hover = f"<b>{wrapped(target, HOVER_WIDTH)}</b><br>%{{text}}<extra></extra>"
            marker = {"symbol": symbol, "size": 9 if status == LOST else 12, "color": colours[target]}
            traces += [trace | {"marker": marker, "hovertemplate": hover}] if len(own) else []

    labels = [wrapped(shortened(words, 3 * _SET_WIDTH - 8), _SET_WIDTH) for words in sets]
    lines = 1 + max((label.count("<br>") for label in labels), default=0)
    numbers = list(range(1, len(targets) + 1))
    across = axis_spec("Target", tickvals=numbers, ticktext=list(map(str, numbers)), range=[0.5, len(targets) + 0.5])
    rows = {"tickvals": list(range(len(sets))), "ticktext": labels, "range": [len(sets) - 0.4, -0.6]}
    down = axis_spec("", **rows, tickfont={"size": 11}, ticks="")
    legend = [Key(name, colours[target], "box") for target, name in zip(targets, names, strict=True)]
    legend += [Key(status, INK, symbol) for status, symbol in _SYMBOLS.items()]
    return Chart([Plot("", traces, layout(across, down), 60 + len(sets) * (6 + 13 * lines))], 1, legend)

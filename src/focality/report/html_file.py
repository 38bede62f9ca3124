"""report.html: filling its template, and reading its figures back."""

import base64
import gzip
import re
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs
from pydantic import TypeAdapter

from focality.errors import InputError, blaming
from focality.report.chart import as_json, at_stop
from focality.report.csv_text import csv_bytes
from focality.report.drawing import Drawing
from focality.report.figure import Figure
from focality.report.figure_files import file_names, slug
from focality.report.terms import Glossary

_DRAWING = re.compile(rb'<figure [^>]*?data-drawing="([^"]*)"')  # a user's text has its < and " escaped


def render(**content: Any) -> str:
    figures = [figure for section in content["sections"] for figure in section.figures]
    files = dict(zip(map(id, figures), file_names([figure.drawing for figure in figures]), strict=True))
    return _template().render(**content, glossary=Glossary(), file_name=lambda figure: files[id(figure)])


def drawings_in(path: Path) -> list[Drawing]:
    """`path` is a report, or the folder of a run or an analysis."""
    path = path.expanduser()
    path = path / "report.html" if path.is_dir() else path
    with blaming(f"Cannot read the report {path}, which analyze.py or train.py writes", OSError):
        page = path.read_bytes()
    adapter = TypeAdapter(Drawing)
    with blaming(f"{path} is damaged. Run analyze.py again", ValueError, OSError, EOFError, zlib.error):
        found = [adapter.validate_json(gzip.decompress(base64.b64decode(each))) for each in _DRAWING.findall(page)]
    if not found or not page.rstrip().endswith(b"</html>"):
        raise InputError(f"{path} is not a whole report of this release. Run analyze.py to write one.")
    return found


def cell(value: object) -> object:
    """
    >>> cell(0.98765), cell(2.0), cell(0.00004), cell(float("nan"))
    ('0.988', '2.000', '4e-05', '–')
    """
    if pd.isna(value):
        return "–"
    return (f"{value:.0e}" if 0 < abs(value) < 0.001 else f"{value:.3f}") if isinstance(value, float) else value


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("focality.report", "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"packed": _packed, "cell": cell, "slug": slug, "at_stop": at_stop, "words": _words}
    environment.globals |= {"plotly": get_plotlyjs, "source": lambda name: loader.get_source(environment, name)[0]}
    return environment.get_template("page.html")


def _packed(content: Drawing | pd.DataFrame) -> str:
    """Compressed, and so in an alphabet in which no prompt or name can end the element that holds it."""
    plain = csv_bytes(content) if isinstance(content, pd.DataFrame) else as_json(content)
    return Markup(base64.b64encode(gzip.compress(plain, 1, mtime=0)).decode())


def _words(figure: Figure) -> str:
    """What a figure says, for the glossary."""
    chart, labels = figure.chart, []
    for plot in chart.plots:
        layout = at_stop(plot.layout, 0)
        labels += [plot.title, layout["xaxis"]["title"]["text"], layout["yaxis"]["title"]["text"]]
    stops = chart.choice.labels if chart.choice else []
    return "\n".join(
        [figure.title, figure.method, figure.caption, *labels, *stops, *(key.name for key in chart.legend)]
    )

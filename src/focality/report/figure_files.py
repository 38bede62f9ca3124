"""Figures as files for a paper: which ones, under what names, and never over a file that differs."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from focality.errors import InputError, blaming, require_choice
from focality.files import whole
from focality.report.drawing import Drawing, View

COLUMN = 3.25  # inches, in a paper of two columns
FORMATS = ("pdf", "svg")
_WIDTHS = (2, 20)


def save_figure(drawing: Drawing, path: Path, width: float, view: View, overwrite: bool) -> None:
    """One file holds the whole figure, however tall it is."""
    format = path.suffix.lower().removeprefix(".")
    _require_drawable([format], width)
    view.require_in([drawing])
    from focality.report.paper import pages

    [page] = pages(view.of(drawing), width, [format], math.inf)
    _write({path.expanduser(): page[format]}, overwrite)


def save_figures(
    drawings: Sequence[Drawing],
    folder: Path,
    only: Sequence[str] = (),
    formats: Sequence[str] = FORMATS,
    width: float = COLUMN,
    view: View = View(),  # noqa: B008
    overwrite: bool = False,
) -> list[Path]:
    """`only` has names or patterns, of figures or of their files. Nothing is written if any file is in the way."""
    _require_drawable(formats, width)
    folder = folder.expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the figures.")
    chosen = named(drawings, only, view)
    from focality.report.paper import TALLEST, pages

    contents: dict[Path, bytes] = {}
    outdated: list[Path] = []  # the same figure in another number of parts, which a paper would go on including
    for name, drawing in chosen.items():
        parts = pages(drawing, width, formats, TALLEST)
        for number, part in enumerate(parts, 1):
            stem = name + f"_part-{number}" * (len(parts) > 1)
            files = {folder / f"{stem}.{format}": content for format, content in part.items()}
            _require_free(files, overwrite)  # now, since drawing the others can take a minute
            contents |= files
        others = [path for path in _files_of(name, folder, formats) if path not in contents]
        _require_free(dict.fromkeys(others), overwrite)
        outdated += others
    _write(contents, overwrite)
    for path in outdated:
        path.unlink()
    return list(contents)


def _files_of(name: str, folder: Path, formats: Sequence[str]) -> list[Path]:
    pattern = rf"{name}(_part-\d+)?\.({'|'.join(formats)})"
    return [path for path in folder.glob(f"{name}*") if re.fullmatch(pattern, path.name)]


def named(drawings: Sequence[Drawing], only: Sequence[str] = (), view: View = View()) -> dict[str, Drawing]:  # noqa: B008
    """The chosen figures as the view shows them, by the names of their files."""
    everything = dict(zip(file_names(drawings), drawings, strict=True))

    def matching(pattern: str) -> Iterator[str]:
        return (name for name, each in everything.items() if fnmatchcase(name, pattern) or _is_named(each, pattern))

    for pattern in only:
        if not any(matching(pattern)):
            require_choice("figure", pattern, {drawing.name: None for drawing in drawings})
    wanted = {name for pattern in only or ["*"] for name in matching(pattern)}
    view.require_in([everything[name] for name in wanted])
    viewed = [view.of(drawing) for drawing in drawings]
    return {
        name: drawing
        for name, plain_name, drawing in zip(file_names(viewed, view.task), everything, viewed, strict=True)
        if plain_name in wanted and drawing.chart.plots
    }


def _is_named(drawing: Drawing, pattern: str) -> bool:
    return drawing.name == pattern or fnmatchcase(drawing.name, pattern)


def file_names(drawings: Sequence[Drawing], task: str | None = None) -> list[str]:
    """Without endings. Each says what its figure shows, of which target, and at which epoch or layer."""
    names: dict[str, None] = {}
    for drawing in drawings:
        choice = drawing.chart.choice
        has_task = task and any(plot.task for plot in drawing.chart.plots)
        of_task = f"task {task}" if has_task and f"task {task}".lower() not in drawing.title.lower() else ""
        parts = drawing.subject, drawing.title, of_task, choice.labels[choice.start] if choice else ""
        name = first = "_".join(filter(None, map(slug, parts))) or "figure"
        for number in range(2, len(drawings) + 2):
            if name not in names:
                break
            name = f"{first}_{number}"
        names[name] = None
    return list(names)


def slug(words: str) -> str:
    """Letters, digits and hyphens, which any file system and LaTeX take. A long name keeps both its ends.

    >>> slug("Task ../one: κ of every order")
    'task-one-kappa-of-every-order'
    """
    letters = unicodedata.normalize("NFKD", words.replace("κ", "kappa").replace("−", " minus ")).lower()
    name = "-".join(re.findall("[a-z0-9]+", re.sub(r"(?<=\d),(?=\d{3})|[\u0300-\u036f]", "", letters)))
    return name if len(name) <= 60 else f"{name[:36].rstrip('-')}-{name[-23:].lstrip('-')}"


def _require_drawable(formats: Sequence[str], width: float) -> None:
    for format in formats or [""]:
        require_choice("format", format, FORMATS)
    if not _WIDTHS[0] <= width <= _WIDTHS[1]:
        raise InputError(
            f"A figure's width is in inches, from {_WIDTHS[0]} to {_WIDTHS[1]}, so it cannot be {width:g}."
        )
    if find_spec("matplotlib") is None:
        raise InputError("Figures for a paper need the extra `figures`, which is matplotlib: pip install matplotlib")


def _require_free(contents: Mapping[Path, bytes | None], overwrite: bool) -> None:
    for path, content in contents.items():
        if path.is_dir() or (path.exists() and not overwrite and path.read_bytes() != content):
            raise InputError(
                f"{path} exists, and is not this figure. Choose another place, or allow it with --overwrite "
                "(overwrite=True in Python)."
            )


def _write(contents: Mapping[Path, bytes], overwrite: bool) -> None:
    _require_free(contents, overwrite)
    for path, content in contents.items():
        with blaming(f"Cannot write {path}", OSError), whole(path) as scratch:
            scratch.write_bytes(content)

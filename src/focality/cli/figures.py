"""`focality-figures`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from focality.cli.exit_messages import as_command

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _option(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, show_default=False)


@app.command(no_args_is_help=True)
def command(
    report: Annotated[Path, typer.Argument(help="A report.html, or the folder of a run or an analysis.")],
    names: Annotated[
        list[str] | None, typer.Argument(help="Figures' names or patterns, such as 'heat-*'; by default all.")
    ] = None,
    out: Annotated[Path, _option("Where to write; by default figures/.")] = Path("figures"),
    formats: Annotated[str, _option("pdf, svg or both, with a comma; by default both.")] = "pdf,svg",
    width: Annotated[float | None, _option("In inches; by default 3.25, a column's.")] = None,
    task: Annotated[str | None, _option("Only this task's panels.")] = None,
    epoch: Annotated[
        float | None, _option("A place on the report's axis, such as an epoch; by default the last.")
    ] = None,
    layer: Annotated[int | None, typer.Option(help="For a prompt, or to pick its band.", min=1)] = None,
    overwrite: Annotated[bool, _option("Replace files of the same names.", "--overwrite")] = False,
    only_list: Annotated[bool, _option("Print each figure's name and file, and write nothing.", "--list")] = False,
) -> None:
    """Write a report's figures as vector PDF and SVG, with their titles and legends, for a paper."""
    with as_command("Choose fewer figures."):
        from focality.report.drawing import View
        from focality.report.figure_files import COLUMN, named, save_figures
        from focality.report.html_file import drawings_in

        drawings, view = drawings_in(report), View(task, epoch, layer)
        if only_list:
            for file, drawing in named(drawings, names or (), view).items():
                typer.echo(f"{drawing.name:<22} {file}")
            return
        endings = [ending.strip() for ending in formats.lower().split(",")]
        for path in save_figures(
            drawings, out, names or (), endings, COLUMN if width is None else width, view, overwrite
        ):
            typer.echo(path)


def main() -> None:
    app()


if __name__ == "__main__":
    main()

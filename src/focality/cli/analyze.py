"""`python analyze.py` and `focality-analyze`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from focality.cli.exit_messages import as_command
from focality.errors import InputError

OUT_OF_MEMORY = "Lower --count, or choose fewer --templates. If it happened in loading, the model is too large."
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _option(help: str, **options: Any) -> Any:
    return typer.Option(help=help, show_default=False, **options)


@app.command(no_args_is_help=True)
def command(
    targets: Annotated[
        list[str],
        typer.Argument(help="Runs, checkpoints or a folder of them, adapters, models, MODEL@REVISION, 'MODEL@step*'."),
    ],
    out: Annotated[Path | None, _option("Where to write; by default a new folder in outputs/.")] = None,
    timeline: Annotated[
        bool | None, _option("The targets are one training, in this order. Or: a folder is only the model in it.")
    ] = None,
    points: Annotated[int | None, _option("How many revisions of 'MODEL@step*' to take; by default 10.", min=2)] = None,
    prompt: Annotated[list[str] | None, _option("A text to look at closely. Repeat it for several.")] = None,
    layer: Annotated[int | None, _option("The layer for --prompt; by default the last.", min=1)] = None,
    answer: Annotated[list[str] | None, _option("The right answer to each --prompt.")] = None,
    contrast: Annotated[list[str] | None, _option("A wrong answer to each, for answer_log_odds.")] = None,
    rules: Annotated[bool, _option("The AND and OR rules of each --prompt. They are on.")] = True,
    tolerance: Annotated[float | None, _option("How far the rules may miss a score; by default 0.04.", min=0)] = None,
    budget: Annotated[
        int | None, _option("Estimate the Shapley value of every word of each --prompt, from so many coalitions.")
    ] = None,
    prompts: Annotated[
        Path | None, _option("Instead of the tasks: .txt, .csv, .tsv, .json(l), .parquet, .xlsx.")
    ] = None,
    columns: Annotated[list[str] | None, _option("The file's columns: prompt=Body+Question,answer=Result.")] = None,
    sample: Annotated[int | None, _option("Take so many of the file's prompts, at random.", min=1)] = None,
    seed: Annotated[int | None, _option("For --sample and --budget; by default 0.", min=0)] = None,
    operator_words: Annotated[
        list[str] | None, _option("Further ones for --prompt and --prompts, with commas.")
    ] = None,
    tasks: Annotated[list[str] | None, _option("one, two, three, stories, symbols or files, with commas.")] = None,
    templates: Annotated[list[str] | None, _option("Names or patterns, with commas: 'add_1,*_5'.")] = None,
    count: Annotated[int | None, _option("Prompts for each template; 0 measures accuracy only.", min=0)] = None,
    accuracy_count: Annotated[int | None, _option("Another number of them for accuracy.", min=1)] = None,
    tap: Annotated[
        str | None, _option("mlp_input, attention_input, residual, attention_output, mlp_output or head_N.")
    ] = None,
    score: Annotated[str | None, _option("cosine, projection, log_odds or answer_log_odds.")] = None,
    mask: Annotated[str | None, _option("mean, zero or a token's text.")] = None,
    answer_token: Annotated[int | None, _option("Probe before this token of the answer, not the first.", min=1)] = None,
    chat: Annotated[bool | None, _option("Put each prompt in the model's chat template.")] = None,
    reply: Annotated[str | None, _option("How a chat's reply is begun: 'The answer is', or '' for a free one.")] = None,
    prefix: Annotated[str | None, _option("Fixed text before each prompt.")] = None,
    shots: Annotated[int | None, _option("So many solved examples before each prompt.", min=0)] = None,
    digits: Annotated[bool | None, _option("Make each digit a player.")] = None,
    players: Annotated[
        int | None, _option("Group prompts into at most so many players. By default, those of over 20 words get 12.")
    ] = None,
    effects: Annotated[bool | None, _option("Answer effects. They are on, except with --count 0.")] = None,
    donors: Annotated[int | None, _option("For the answer effects of a large grid; by default 16.", min=1)] = None,
    max_grid: Annotated[int | None, _option("The largest grid that is run whole; by default 30000.", min=0)] = None,
    patch: Annotated[bool, typer.Option("--patch", help="Check by patching where each factor acts.")] = False,
    sites: Annotated[
        list[str] | None, _option("To patch, with commas: residual, attention_output, mlp_output, heads or head_N.")
    ] = None,
    between: Annotated[
        tuple[float, float] | None, _option("Two epochs of a run or a timeline, for the change of each layer.")
    ] = None,
    sensitivity: Annotated[
        bool, typer.Option("--sensitivity", help="Repeat the findings under other methods.")
    ] = False,
    noise: Annotated[bool, typer.Option("--noise", help="Measure rounding noise against float64.")] = False,
    base_model: Annotated[str | None, _option("The model to put an adapter on, in place of the one it names.")] = None,
    tokenizer: Annotated[str | None, _option("A folder or hub id, for a model that was saved without one.")] = None,
    accelerator: Literal["auto", "cpu", "cuda"] = "auto",
    devices: Annotated[int, _option("Processes that share the work.", min=1)] = 1,
    arithmetic: Annotated[
        Literal["auto", "float32", "split", "float64"], _option("By default the fastest that is accurate enough.")
    ] = "auto",
    cache: Annotated[Path | None, _option("Where results are kept for reuse.", envvar="FOCALITY_CACHE")] = None,
    wandb: Annotated[bool, typer.Option("--wandb", help="Log the tables and figures to W&B too.")] = False,
    wandb_project: str = "focality",
) -> None:
    """Print accuracy, answer effects and focality, and write tidy tables and report.html. Several targets are compared.

    A run is drawn from its stored tables. Anything else is evaluated and probed, with the prompts and the
    method of the first run or checkpoint among the targets, or else with the paper's.
    """
    with as_command(OUT_OF_MEMORY):
        from focality.analysis import export
        from focality.analysis.analyze import analyze
        from focality.analysis.names import name_targets
        from focality.analysis.out_folder import OutFolder
        from focality.analysis.request import Request
        from focality.analysis.terminal_output import show
        from focality.terminal import console

        request = Request(
            tasks=_split(tasks),
            templates=_split(templates),
            count=count,
            accuracy_count=accuracy_count,
            prompts=prompts,
            prompt=prompt or (),
            layer=layer,
            tap=tap,
            score=score,
            mask=mask,
            sensitivity=sensitivity,
            noise=noise,
            base_model=base_model,
            accelerator=accelerator,
            devices=devices,
            arithmetic=arithmetic,
            cache=cache,
            columns=_pairs(_split(columns)),
            answer=answer or (),
            contrast=contrast or (),
            operator_words=_split(operator_words),
            answer_token=answer_token,
            chat=chat,
            reply=reply,
            prefix=prefix,
            shots=shots,
            digits=digits,
            tokenizer=tokenizer,
            effects=effects,
            donors=donors,
            max_grid=max_grid,
            patch=patch,
            sites=_split(sites),
            between=between,
            timeline=timeline,
            points=points,
            players=players,
            sample=sample,
            budget=budget,
            seed=seed,
            rules=rules,
            tolerance=tolerance,
        )
        folder = OutFolder(out)
        folder.require_writable(export.file_names(request, len(name_targets(targets))))
        if report := analyze(targets, request):
            show(report)
            export.write_files(report, folder)
            if wandb:
                export.log_to_wandb(report, folder.path, wandb_project)
            console.print(f"The report is {folder.path / 'report.html'}")


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def _pairs(parts: list[str]) -> dict[str, str]:
    if wrong := [part for part in parts if "=" not in part]:
        raise InputError(f"--columns takes FIELD=COLUMN, as in prompt=Question,answer=Result, not {wrong[0]!r}.")
    return {field.strip(): column.strip() for field, _, column in (part.partition("=") for part in parts)}


def main() -> None:
    app()

"""`focality-dashboard`."""

from typing import Annotated

import typer

from focality.cli.exit_messages import as_command
from focality.errors import InputError, blaming

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def command(
    project: str = "focality",
    entity: Annotated[str | None, typer.Option(help="By default, your own.")] = None,
    tasks: Annotated[str, typer.Option(help="Their names, with commas.")] = "one,two",
    roles: Annotated[str, typer.Option(help="Those of their words, with commas.")] = "operand,operator",
) -> None:
    """Save a workspace that puts accuracy beside focality to a W&B project, and print its address."""
    with as_command(""):
        import wandb

        from focality.training.dashboard import workspace

        with blaming("W&B did not save the workspace", Exception):
            if not wandb.login(prompt=False):
                raise InputError("you are not logged in. Run `wandb login`.")
            entity = entity or str(wandb.Api().default_entity)
            typer.echo(workspace(entity, project, tasks.split(","), roles.split(",")).save().url)


def main() -> None:
    app()

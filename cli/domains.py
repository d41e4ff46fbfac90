"""Commands that bring domains into a root, describe them and write them out."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pointda10.cli.options import Overwrite, Root

commands = typer.Typer()


@commands.command()
def add(
    name: Annotated[str, Argument(help="What to call the domain.")],
    root: Root = None,
    train: Annotated[Path | None, Option(help="The training items.")] = None,
    test: Annotated[Path | None, Option(help="The test items.")] = None,
    up: Annotated[Literal["y", "z"], Option(help="The axis that points up in the files.")] = "z",
    overwrite: Overwrite = False,
) -> None:
    """Add your own domain."""
    from pointda10.data import own

    typer.echo(own.add(name, root, train=train, test=test, up=up, overwrite=overwrite))

"""Commands that turn run folders into tables."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pointda10.cli.options import Root

if TYPE_CHECKING:
    from pointda10.results.leaderboard import Leaderboard

commands = typer.Typer()

Folders = Annotated[
    list[Path] | None,
    Argument(help="Run folders, from one or several machines. Default: ROOT/runs."),
]
Out = Annotated[Path | None, Option(help="The folder to write to. Default: the first run folder.")]


@commands.command()
def leaderboard(folders: Folders = None, out: Out = None, root: Root = None) -> None:
    """Write results.csv and the leaderboards as CSV, Markdown and LaTeX."""
    from pointda10.results.leaderboard import leaderboard

    print_leaderboard(leaderboard(folders, out, root=root))


def print_leaderboard(board: "Leaderboard") -> None:
    """The headline tables, any notes, and where the files are."""
    from pointda10.results.grids import accuracy_grid
    from pointda10.results.terminal import to_text

    width = shutil.get_terminal_size().columns
    for table in board.standings.headline:
        typer.echo(f"\n{to_text(accuracy_grid(table), width)}\n")
    for note in board.notes:
        typer.echo(note)
    typer.echo(f"Leaderboard: {board.files[0]}")
    typer.echo("Beside it: results.csv, Markdown, LaTeX, other selection rules and class scores.")

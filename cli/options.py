"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Root = Annotated[
    Path | None,
    Option(help="The data folder. Default: POINTDA10_ROOT, then the root last built."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a domain that holds other data.")]
Workers = Annotated[int | None, Option(min=1, help="Processes to use. Default: one for each core.")]

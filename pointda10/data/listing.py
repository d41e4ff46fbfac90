"""Long lists in messages."""

from collections.abc import Sequence

_SHOWN = 10


def listing(heading: str, lines: Sequence[str]) -> str:
    """The first few lines, indented under the heading, and a count of the others."""
    rest = [f"... and {len(lines) - _SHOWN:,} more."] if len(lines) > _SHOWN else []
    return "\n  ".join([heading, *lines[:_SHOWN], *rest])

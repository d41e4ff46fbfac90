"""Users' text in stored files."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r\n])")


def storable(name: str) -> str:
    """A file name in another encoding is escaped, so that it can be written as UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def not_formula(text: str) -> str:
    """What a spreadsheet would run as a formula gets a leading apostrophe."""
    return _FORMULA.sub("'", text)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(not_formula, row) for row in rows)
    return table.getvalue()

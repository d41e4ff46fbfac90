"""Users' text in CSV files."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r\n])")


def not_formula(text: str) -> str:
    """What a spreadsheet would run as a formula gets a leading apostrophe."""
    return _FORMULA.sub("'", text)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(not_formula, row) for row in rows)
    return table.getvalue()

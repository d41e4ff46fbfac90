from pointda10.methods.base import BaseOptions
from pointda10.methods.source_only import SourceOnly


class Supervised(SourceOnly):
    """An upper bound: `source-only` with the target as its source.

    The planner gives the target's labels to this class and to no other, not even a subclass.
    """

    Options = BaseOptions  # type: ignore[assignment]

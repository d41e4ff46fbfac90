"""Checks for a new method or backbone."""

from pointda10.testing.contract import check_method

__all__ = ["check_method"]

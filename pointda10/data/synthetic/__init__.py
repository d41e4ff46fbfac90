"""Synthetic stand-ins for the gated datasets, in those datasets' raw formats."""

from pointda10.data.synthetic.raw import write_raw

__all__ = ["write_raw"]

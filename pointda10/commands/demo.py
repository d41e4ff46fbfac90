"""`demo`: the whole pipeline on generated furniture, offline."""

from dataclasses import dataclass
from pathlib import Path

import loky

from pointda10._utils.files import PathLike
from pointda10._utils.progress import log
from pointda10.commands.bench import bench
from pointda10.commands.filling import build
from pointda10.datasets.synthetic import write_raw
from pointda10.publish.report import Report, report
from pointda10.results.leaderboard import Leaderboard
from pointda10.train.devices import find_devices


@dataclass(frozen=True)
class Demo:
    leaderboard: Leaderboard
    report: Report


def demo(root: PathLike = "pointda10-demo") -> Demo:
    """Generate raw files, build them, train two methods on six pairs, and write the report.

    The data are synthetic, so the scores say nothing about PointDA-10. `root` does not become
    the default of later commands.
    """
    root = Path(root).expanduser().resolve()
    log.info("Writing synthetic furniture and rooms to %s", root / "raw")
    raw = write_raw(root / "raw")
    build(
        root,
        modelnet=raw["modelnet"],
        shapenet=raw["shapenet"],
        shapenetsem=raw["shapenetsem"],
        scannet=raw["scannet"],
        lists=raw["lists"],
        points=1024,
        synthetic=True,
    )
    board = bench(
        # AdaBN keeps source-only's weights, so its gain cannot be one of faster convergence.
        ["source-only", "adabn"],
        root,
        protocol="aligned",
        backbone="pointnet",
        seeds=1,
        epochs=28,  # until source-only has levelled off
        points=32,
        batch_size=16,
        # Networks this small train faster side by side than on several threads each.
        jobs=min(loky.cpu_count(), 6) if find_devices(None) == ["cpu"] else 1,
    )
    return Demo(board, report(root / "runs"))

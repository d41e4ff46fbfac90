"""`bench`: plan the runs, train them, and write the tables."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from pointda10.errors import PointDAError, missing_extra
from pointda10.progress import log
from pointda10.results.leaderboard import Leaderboard, leaderboard
from pointda10.roots import PathLike, resolve_root
from pointda10.train.devices import find_devices
from pointda10.train.estimate import estimate
from pointda10.train.plan import Request, Run, plan, trainings
from pointda10.train.sweep import sweep
from pointda10.train.trainer import Execution

Names = str | Sequence[str]


class RunsFailed(PointDAError):
    """Some runs failed. The others went on, and `leaderboard` has them, if there are any."""

    def __init__(self, failed: Sequence[Run], board: Leaderboard | None) -> None:
        causes: dict[str, list[str]] = {}
        for run in failed:
            path = run.folder.failure
            cause = path.read_text(encoding="utf-8").strip() if path.exists() else "It did not end."
            causes.setdefault(cause, []).append(f"  {run.title}, in {run.folder.path}")
        listing = "\n".join(line for cause, runs in causes.items() for line in (*runs, cause))
        count = f"{len(failed)} runs" if len(failed) > 1 else "1 run"
        super().__init__(f"{count} failed. The same command tries again.\n{listing}")
        self.leaderboard = board


def bench(
    method: Names,
    root: PathLike | None = None,
    *,
    source: Names = (),
    target: Names = (),
    protocol: str = "paper",
    backbone: str | None = None,
    seeds: int = 3,
    first_seed: int = 0,
    epochs: int | None = None,
    points: int | None = None,
    batch_size: int | None = None,
    classes: Sequence[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    precision: str = "float32",
    device: str | None = None,
    jobs: int = 1,
    cuda_graphs: bool = False,
    tensorboard: bool = False,
    checkpoint_seconds: float = 30,
    dry_run: bool = False,
    out: PathLike | None = None,
) -> Any:
    """Train and score methods, and return the `Leaderboard` of everything in `out`.

    Without `source` or `target`, every domain that can play that part does. Finished runs are
    skipped and interrupted ones go on. Raises `RunsFailed` at the end if any run failed. With
    `dry_run`, nothing is written, and the result is a DataFrame of the runs and their times.
    """
    if seeds < 1 or jobs < 1:
        raise PointDAError(f"--seeds and --jobs must be at least 1, not {seeds} and {jobs}.")
    root = resolve_root(root)
    out = root / "runs" if out is None else Path(out).expanduser().resolve()
    budget = {"epochs": epochs, "points": points, "batch_size": batch_size}
    request = Request(
        methods=_listed(method),
        sources=_listed(source),
        targets=_listed(target),
        protocol=protocol,
        backbone=backbone,
        seeds=range(first_seed, first_seed + seeds),
        classes=classes,
        overrides={**(overrides or {}), **{k: v for k, v in budget.items() if v is not None}},
        precision=precision,
    )
    runs, devices = plan(request, root, out), find_devices(device)
    if "cpu" in devices and (cuda_graphs or precision == "tf32"):
        raise PointDAError("--cuda-graphs and --precision tf32 need a GPU. Leave them out here.")
    if tensorboard and find_spec("tensorboard") is None:
        raise missing_extra("--tensorboard", "tensorboard")
    pending = [run for run in runs if not run.folder.finished]
    log.info(
        "%s, protocol %s, on %s. Runs: %d. Already finished: %d. Trainings to do: %d.",
        ", ".join(sorted({f"Dataset {run.settings.dataset}" for run in runs})),
        runs[0].settings.protocol_label,
        ", ".join(devices),
        len(runs),
        len(runs) - len(pending),
        len(trainings(pending)),
    )
    if dry_run:
        return estimate(runs, torch.device(devices[0]))

    execution = Execution(
        checkpoint_seconds=checkpoint_seconds, cuda_graphs=cuda_graphs, tensorboard=tensorboard
    )
    if pending:
        sweep(pending, devices, jobs, execution)
    for run in runs:
        run.folder.drop_spent_checkpoint()
    board = leaderboard(out) if any(run.folder.finished for run in runs) else None
    if failed := [run for run in runs if not run.folder.finished]:
        raise RunsFailed(failed, board)
    return board


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)

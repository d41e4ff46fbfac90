"""What a sweep will cost, from a few timed steps of each method."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
import torch

from pointda10.models.ops.memory import keep_freed_memory
from pointda10.models.ops.moments import tensor_cores
from pointda10.train.assemble import method_of
from pointda10.train.batches import random_batch, steps_in_epoch
from pointda10.train.devices import wait_for
from pointda10.train.plan import Run, trainings


def estimate(runs: Sequence[Run], device: torch.device) -> pd.DataFrame:
    """A row for each run, with the seconds left for it when it has `device` to itself.

    A shared training is charged to its first run. Self-training is taken to keep every item.
    """
    keep_freed_memory()
    speeds: dict[str, _Speeds] = {}
    charged = {}
    for group in trainings([run for run in runs if not run.folder.finished]):
        lead = group[0]
        label = repr((lead.references, lead.settings.changed_options))
        if label not in speeds:
            with torch.random.fork_rng(devices=[]), tensor_cores(lead.settings.precision == "tf32"):
                speeds[label] = _Speeds(lead, device)
        charged[lead.key] = speeds[label].seconds(group)
    rows = []
    for run in runs:
        state = "to train" if run.key in charged else "shared"
        rows.append(
            {
                "method": run.settings.method_label,
                "source": run.settings.source.name,
                "target": run.settings.target.name,
                "seed": run.settings.seed,
                "epochs": run.epochs,
                "state": "finished" if run.folder.finished else state,
                "seconds": charged.get(run.key, 0.0),
            }
        )
    return pd.DataFrame(rows)


class _Speeds:
    def __init__(self, run: Run, device: torch.device) -> None:
        size, points = run.settings.protocol.batch_size, run.settings.protocol.points
        method = method_of(run.settings, run.references, size * run.uses_target).to(device)
        batch = random_batch(size, points, len(run.settings.classes), device)
        method.set_rates(0)
        self.stages = [(stage.name, stage.epochs, stage.uses_target) for stage in method.stages()]
        self.step: dict[str, float] = {}
        for stage in method.stages():
            if stage.name not in self.step:
                if stage.begin is not None:
                    stage.begin(batch.clean_target)
                method.train()
                self.step[stage.name] = _time(partial(stage.step, batch), device)
        self.cloud = _time(partial(method.infer, method.predict, batch.source), device) / size

    def seconds(self, group: Sequence[Run]) -> float:
        lead = group[0]
        sources = len(lead.items.source())
        targets = len(lead.items.target()) if lead.uses_target else 0
        by_target = {run.settings.target.name: run.items for run in group}
        scored = len(lead.items.source("validation"))
        scored += sum(len(items.test()) + len(items.probe() or ()) for items in by_target.values())
        each_epoch = []
        for name, epochs, uses_target in self.stages:
            steps = steps_in_epoch(
                sources, targets if uses_target else None, lead.settings.protocol.batch_size
            )
            each_epoch += [steps * self.step[name] + scored * self.cloud] * epochs
        return sum(each_epoch[lead.folder.epochs_logged() :])


def _time(work: Callable[[], object], device: torch.device) -> float:
    """The mean of at least two calls and half a second, after one that warms up."""
    work()
    wait_for(device)
    calls, start = 0, time.perf_counter()
    while calls < 2 or time.perf_counter() - start < 0.5:
        work()
        wait_for(device)
        calls += 1
    return (time.perf_counter() - start) / calls

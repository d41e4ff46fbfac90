"""What a sweep will cost, from a few timed steps of each method."""

import heapq
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import torch

from pointda10.errors import PointDAError
from pointda10.methods.base import Stage
from pointda10.train.assemble import method_of
from pointda10.train.batches import TrainingData, random_batch, steps_in_epoch
from pointda10.train.clouds import Clouds
from pointda10.train.devices import describe, wait_for
from pointda10.train.job import computing, explain, unfinished
from pointda10.train.plan import Run, trainings
from pointda10.train.trainer import Execution


@dataclass(frozen=True)
class Estimate:
    runs: pd.DataFrame  # a row for each, with its seconds left; a shared training's go to its first
    seconds: float  # for them all, with `at_once` trainings at a time
    at_once: int
    hardware: str  # on which the steps were timed


def estimate(runs: Sequence[Run], execution: Execution, at_once: int) -> Estimate:
    device, threads = torch.device(execution.device), execution.threads or torch.get_num_threads()
    speeds: dict[str, _Speeds] = {}
    charged, ends = {}, [0.0] * at_once
    for group in trainings(unfinished(runs)):
        lead = group[0]
        label = repr((lead.references, lead.settings.changed_options))
        if label not in speeds:
            try:
                with computing(execution.device, threads, lead.settings.precision):
                    speeds[label] = _Speeds(lead, device)
            except Exception as error:
                raise PointDAError(f"{lead.title} cannot be timed: {explain(error)}") from error
        charged[lead.key] = speeds[label].seconds(group)
        heapq.heapreplace(ends, ends[0] + charged[lead.key])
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
    hardware = describe(device) + f", threads: {threads}" * (device.type == "cpu")
    return Estimate(pd.DataFrame(rows), max(ends), at_once, hardware)


class _Speeds:
    def __init__(self, run: Run, device: torch.device) -> None:
        protocol = run.settings.protocol
        size = protocol.batch_size
        method = method_of(run.settings, run.references, size * run.uses_target).to(device)
        noise = random_batch(size, protocol.points, len(run.settings.classes), device)
        data = TrainingData(Clouds(noise.source), noise.labels, Clouds(noise.target), protocol)

        def step(stage: Stage) -> None:
            method.train()
            for when, batch in data.epoch(stage, 0, 0):
                method.set_rates(when)
                stage.step(batch)

        self.stages = method.stages()
        self.step: dict[str, float] = {}
        for before, stage in zip([self.stages[0], *self.stages], self.stages, strict=False):
            if stage.name in self.step:
                continue
            if stage.begin is not None:
                stage.begin(noise.target)
            if data.steps(stage):
                self.step[stage.name] = _time(partial(step, stage), device)
            else:  # it is sure of no cloud of noise, and a step on both domains is the nearest
                self.step[stage.name] = self.step.get(before.name, 0) * (2 - before.uses_target)
        self.cloud = _time(partial(method.infer, method.predict, noise.source), device) / size

    def seconds(self, group: Sequence[Run]) -> float:
        """Self-training is taken to keep every item."""
        lead, size = group[0], group[0].settings.protocol.batch_size
        sources = len(lead.items.source())
        targets = len(lead.items.target()) if lead.uses_target else 0
        by_target = {run.settings.target.name: run.items for run in group}
        scored = len(lead.items.source("validation"))
        scored += sum(len(items.test()) + len(items.probe() or ()) for items in by_target.values())
        each_epoch = []
        for stage in self.stages:
            steps = steps_in_epoch(sources, targets if stage.uses_target else None, size)
            each_epoch += [steps * self.step[stage.name] + scored * self.cloud] * stage.epochs
        resumes = any(run.folder.checkpoint.exists() for run in group)
        return sum(each_epoch[lead.folder.epochs_logged() * resumes :])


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

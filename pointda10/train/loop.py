"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from pointda10.errors import PointDAError
from pointda10.methods.base import Batch, Losses, Method, Stage
from pointda10.train.batches import TrainingData, derive_seed

Step = Callable[[Batch], Losses]


@dataclass(frozen=True)
class TrainedEpoch:
    number: int  # from 1
    stage: str
    steps: int
    losses: dict[str, float]  # means over the steps


def train(
    method: Method,
    data: TrainingData,
    seed: int,
    epochs_done: int = 0,
    wrap: Callable[[Step], Step] = lambda step: step,
) -> Iterator[TrainedEpoch]:
    """Train the epochs after `epochs_done`, and pause after each.

    Every epoch is seeded afresh, so the weights and the optimisers are all the state there is,
    and nothing done during a pause changes what follows.
    """
    first = 0
    for stage in method.stages():
        step = wrap(stage.step)
        for epoch in range(max(first, epochs_done), first + stage.epochs):
            torch.manual_seed(derive_seed(seed, epoch, "method"))
            if epoch == first and stage.begin is not None:
                stage.begin(data.target.fixed())
            yield _train_epoch(method, stage, step, data.epoch(stage, seed, epoch), epoch + 1)
        first += stage.epochs


def _train_epoch(
    method: Method, stage: Stage, step: Step, batches: Iterator[tuple[float, Batch]], number: int
) -> TrainedEpoch:
    method.train()
    totals: Losses = {}
    steps = 0
    for time, batch in batches:
        method.set_rates(time)
        for name, loss in step(batch).items():
            totals[name] = totals.get(name, 0) + loss.detach()
        steps += 1
    losses = {name: total.item() / steps for name, total in totals.items()}  # the only wait
    for name, loss_value in losses.items():
        if not math.isfinite(loss_value):
            raise diverged(f"The {name} loss", number)
    return TrainedEpoch(number, stage.name, steps, losses)


def diverged(what: str, epoch: int) -> PointDAError:
    return PointDAError(
        f"{what} was not finite in epoch {epoch}. Try a lower rate, with --set learning_rate=..."
    )

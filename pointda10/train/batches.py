"""An epoch's batches, drawn and augmented on the device."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from pointda10.methods.base import Batch, Stage
from pointda10.methods.transforms import turn_about
from pointda10.train.clouds import Clouds
from pointda10.train.protocols import Protocol


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "little")


def steps_in_epoch(sources: int, targets: int | None, size: int) -> int:
    """Batches until the shorter side ends, without the short last one.

    A target side shorter than one batch, as pseudo-labels can leave it, is repeated to fill one.
    """
    if targets is None:
        return sources // size
    return min(sources // size, max(targets // size, min(targets, 1)))


def random_batch(size: int, points: int, classes: int, device: torch.device | str = "cpu") -> Batch:
    """Noise in the shape of a batch, for timings and checks."""
    source, target = (torch.rand(2, size, points, 3, device=device) * 2 - 1) / math.sqrt(3)
    index = torch.arange(size, device=device)
    return Batch(source, index % classes, target, index, source, target, source.new_full((), 0.5))


@dataclass(frozen=True)
class Augmentation:
    protocol: Protocol
    generator: Generator | None = None

    def turn(self, clouds: Tensor) -> Tensor:
        if self.protocol.turn_axis == "none":
            return clouds
        angles = clouds.new_empty(len(clouds)).uniform_(0, 2 * math.pi, generator=self.generator)
        return turn_about(clouds, self.protocol.turn_axis, angles)

    def jitter(self, clouds: Tensor) -> Tensor:
        noise = torch.empty_like(clouds).normal_(0, self.protocol.jitter, generator=self.generator)
        return clouds + noise.clamp_(-self.protocol.jitter_clip, self.protocol.jitter_clip)


@dataclass(frozen=True)
class TrainingData:
    """All that training may see. The target has no labels here."""

    source: Clouds
    labels: Tensor
    target: Clouds  # empty for a method that does not use it
    protocol: Protocol

    def steps(self, stage: Stage) -> int:
        targets = len(self._target_items(stage)) if stage.uses_target else None
        return steps_in_epoch(len(self.source), targets, self.protocol.batch_size)

    def epoch(self, stage: Stage, seed: int, epoch: int) -> Iterator[tuple[float, Batch]]:
        """Each batch with its time. One seed gives every method the same source batches."""
        steps, device = self.steps(stage), self.labels.device
        every_source = torch.arange(len(self.source), device=device)
        sources = self._draw(self.source, every_source, steps, derive_seed(seed, epoch, "source"))
        pool = self._target_items(stage)
        targets = self._draw(self.target, pool, steps, derive_seed(seed, epoch, "target"))
        for step in range(steps):
            items, clean, source = next(sources)
            unused = (items[:0], clean[:0], source[:0])
            index, clean_target, target = next(targets) if stage.uses_target else unused
            time = epoch + step / steps
            clock = source.new_full((), time)
            yield time, Batch(source, self.labels[items], target, index, clean, clean_target, clock)

    def _target_items(self, stage: Stage) -> Tensor:
        if stage.target_items is not None:
            return stage.target_items()
        return torch.arange(len(self.target), device=self.labels.device)

    def _draw(
        self, clouds: Clouds, pool: Tensor, steps: int, seed: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        size, generator = self.protocol.batch_size, Generator(pool.device).manual_seed(seed)
        augment = Augmentation(self.protocol, generator)
        order = pool[torch.randperm(len(pool), generator=generator, device=pool.device)]
        for items in order.repeat(-(-size // len(pool))).split(size)[:steps]:
            clean = clouds.draw(items, generator)
            yield items, clean, augment.jitter(augment.turn(clean))

"""A training step as a CUDA graph, so that its many small kernels cost one launch."""

import torch

from pointda10.methods.base import Batch, Losses, Method
from pointda10.train.loop import Step

_WARM_UP_STEPS = 3


def set_capturable(method: Method, device: torch.device, capturable: bool) -> None:
    """Keep each rate on the device, where a replayed step reads it, or bring it back."""
    for optimiser, _ in method.schedules:
        for group in optimiser.param_groups:
            rate = float(group["lr"])
            group["lr"] = torch.tensor(rate, device=device) if capturable else rate
            if "capturable" in group:
                group["capturable"] = capturable


class GraphedStep:
    """Runs a few steps as usual, which makes the optimisers' state, then records and replays."""

    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> Losses:
        self.calls += 1
        if self.calls <= _WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                losses = _detached(self.step(batch))
            torch.cuda.current_stream().wait_stream(self.stream)
            return losses
        if self.calls == _WARM_UP_STEPS + 1:
            self.batch = Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.losses = _detached(self.step(self.batch))
        for fixed, tensor in zip(self.batch, batch, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
        return self.losses


def _detached(losses: Losses) -> Losses:
    return {name: loss.detach() for name, loss in losses.items()}

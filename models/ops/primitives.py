"""Each primitive in portable torch, with fixed shapes and no host synchronisation.

On the CPU a kernel takes over where one fits. Clouds are (batch, points, channels).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.models.ops import kernels
from pointda10.models.ops.lanes import LANES

_KERNEL_INPUTS = 128  # past this, a block of weights outgrows the first-level cache


def has_kernels(x: Tensor) -> bool:
    return type(x) is Tensor and x.is_cpu and x.dtype in (torch.float32, torch.float64)


def chunks(x: Tensor, numbers_per_item: int) -> Iterator[slice]:
    """Slices of the first axis whose temporaries fit the CPU's cache, or a slice of a GPU."""
    size = max(1, (2**19 if x.is_cpu else 2**26) // numbers_per_item)
    return (slice(first, first + size) for first in range(0, len(x), size))


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Rows of each cloud: (batch, points, c) by (batch, ...) gives (batch, ..., c)."""
    flat = index.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, flat).view(*index.shape, -1)


def gather_sum(values: Tensor, neighbours: Tensor) -> Tensor:
    """The sum over each query's neighbours, without building (batch, queries, k, c)."""
    rows = _flat_rows(neighbours, values.shape[1]).flatten(0, 1)
    return F.embedding_bag(rows, values.flatten(0, 1), mode="sum").view(*neighbours.shape[:2], -1)


def product_max(x: Tensor, weight: Tensor) -> Tensor:
    """max over the rows of each group of `x @ weight.T`: (groups, rows, c) gives (groups, c')."""
    return _ProductMax.apply(x.contiguous(), weight)


def gather_max(values: Tensor, neighbours: Tensor) -> Tensor:
    """The maximum over each query's neighbours (batch, queries, k), channel by channel."""
    return _GatherMax.apply(values, neighbours)


@torch.no_grad()
def nearest(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Indices (batch, queries, k) of the k points nearest to each query, in no set order."""
    if k > points.shape[1]:
        raise ValueError(f"{k} neighbours were asked of {points.shape[1]} points")
    chosen = points.new_empty((*queries.shape[:2], k), dtype=torch.long)
    if has_kernels(points):
        _launch(kernels.nearest, queries, points, chosen)
        return chosen
    for part in chunks(points, queries.shape[1] * points.shape[1]):
        norms = points[part].square().sum(2)[:, None]
        ranks = torch.baddbmm(norms, queries[part], points[part].mT, alpha=-2)
        chosen[part] = ranks.topk(k, largest=False, sorted=False).indices
    return chosen


@torch.no_grad()
def farthest_points(points: Tensor, count: int, start: Tensor | None = None) -> Tensor:
    """Indices (batch, count) in farthest-point order, from `start` or else the first point."""
    chosen = points.new_zeros((len(points), count), dtype=torch.long)
    point = points.new_zeros(len(points), dtype=torch.long) if start is None else start
    if has_kernels(points):
        _launch(kernels.farthest_points, points, point, chosen)
        return chosen
    gap = points.new_full(points.shape[:2], torch.inf)
    for slot in range(count):
        chosen[:, slot] = point
        gap = gap.minimum((points - gather(points, point[:, None])).square().sum(2))
        point = gap.argmax(1)
    return chosen


class _ProductMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        (groups, rows, inputs), outputs = x.shape, len(weight)
        best = x.new_empty(groups, outputs)
        if has_kernels(x) and inputs <= _KERNEL_INPUTS and inputs % LANES == outputs % LANES == 0:
            winners = torch.empty_like(best)
            _launch(kernels.product_max, x, weight.reshape(-1, LANES, inputs).mT, best, winners)
        else:
            winners = torch.empty_like(best, dtype=torch.long)
            for part in chunks(x, rows * outputs):
                product = torch.bmm(weight.expand(len(x[part]), -1, -1), x[part].mT)
                best[part], winners[part] = product.max(2)
        ctx.save_for_backward(x, weight, winners)
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        """Only the winning rows have a gradient."""
        x, weight, winners = ctx.saved_tensors
        winners = winners.long()
        if has_kernels(x) and x.shape[2] % LANES == 0:
            grad_x = torch.empty_like(x)
            parts = weight.new_empty(torch.get_num_threads(), *weight.shape)
            _launch(kernels.product_max_gradients, grad, x, weight, winners, grad_x, parts)
            return grad_x, parts.sum(0)
        grad_x, grad_weight = torch.zeros_like(x), torch.zeros_like(weight)
        for part in chunks(x, weight.numel()):
            index = winners[part, :, None].expand(-1, -1, x.shape[2])
            grad_weight += (x[part].gather(1, index) * grad[part, :, None]).sum(0)
            grad_x[part].scatter_add_(1, index, weight * grad[part, :, None])
        return grad_x, grad_weight


class _GatherMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        width = values.shape[2]
        best = values.new_empty(*neighbours.shape[:2], width)
        if has_kernels(values) and width % LANES == 0:
            winners = torch.empty_like(best)
            _launch(kernels.gather_max, values, neighbours, best, winners)
        else:
            winners = torch.empty_like(best, dtype=torch.long)
            for part in chunks(values, neighbours[0].numel() * width):
                best[part], slots = gather(values[part], neighbours[part]).max(2)
                winners[part] = neighbours[part].gather(2, slots)
        ctx.save_for_backward(winners)
        ctx.shape = values.shape
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.new_zeros(ctx.shape).scatter_add_(1, ctx.saved_tensors[0].long(), grad), None


def _flat_rows(index: Tensor, points: int) -> Tensor:
    return index + points * torch.arange(len(index), device=index.device)[:, None, None]


def _launch(kernel: Callable[..., None], *tensors: Tensor) -> None:
    """Run a kernel on as many threads as torch uses. Outputs must be contiguous."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, getattr(numba.config, "NUMBA_NUM_THREADS", 1)))
    kernel(*(tensor.detach().contiguous().numpy() for tensor in tensors))
    if torch.get_num_threads() != threads:  # the two share OpenMP, and numba's start-up resets it
        torch.set_num_threads(threads)

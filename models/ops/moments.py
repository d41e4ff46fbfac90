"""The mean and covariance of a layer's input, from which its batch statistics follow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointda10.models.ops.primitives import chunks, gather_sum
from pointda10.models.ops.products import gram, linear


class Moments(NamedTuple):
    mean: Tensor
    covariance: Tensor  # biased
    rows: int


@contextmanager
def tensor_cores(allowed: bool) -> Iterator[None]:
    """Let CUDA's float32 products use TF32, or forbid it. Statistics always forbid it."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def row_moments(x: Tensor) -> tuple[Tensor, Moments]:
    """`x` again, and the moments of its rows.

    Give the returned `x` to one product and to nothing else: the moments' gradient is added in
    place to the one that comes back through it, which saves a tensor and a pass over it.
    """
    rows, mean, covariance = _RowMoments.apply(x.flatten(0, -2))
    return rows.view(x.shape), Moments(mean, covariance, len(rows))


def edge_moments(x: Tensor, neighbours: Tensor) -> Moments:
    """The moments of [x_j − x_i, x_i] over all edges, from products of per-point tensors."""
    clouds, points, k = neighbours.shape
    edges, mean = clouds * points * k, x.mean((0, 1))
    x = x - mean
    ends = neighbours.flatten(1)
    degree = x.new_zeros(clouds, points).scatter_add_(1, ends, x.new_ones(1).expand(ends.shape))
    surplus = (x * (degree[..., None] - k)).flatten(0, 1)  # sums like Σ x_j − Σ x_i
    steps = (gather_sum(x, neighbours) - k * x).flatten(0, 1)  # Σ_j (x_j − x_i) for each i
    x = x.flatten(0, 1)
    with tensor_cores(False):
        step_mean, cross = steps.sum(0) / edges, steps.T @ x / edges
        step = surplus.T @ x / edges - cross - cross.T - step_mean.outer(step_mean)
        centre = x.T @ x / len(x)
    covariance = torch.cat([torch.cat([step, cross], 1), torch.cat([cross.T, centre], 1)])
    return Moments(torch.cat([step_mean, mean]), covariance, edges)


class _RowMoments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, covariance = x.mean(0), x.new_zeros(x.shape[1], x.shape[1])
        with tensor_cores(False):
            for part in chunks(x, x.shape[1]):
                covariance += gram(x[part] - mean)  # uncentred, a large mean would cancel it
        ctx.save_for_backward(x, mean)
        rows, covariance = x.view_as(x), covariance / len(x)
        if not ctx.needs_input_grad[0]:
            ctx.mark_non_differentiable(rows, mean, covariance)
        return rows, mean, covariance

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_mean: Tensor, grad_covariance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        mixing = (grad_covariance + grad_covariance.T) / len(x)
        shift = grad_mean / len(x) - mean @ mixing
        for part in chunks(x, x.shape[1]):
            grad[part].add_(linear(x[part], mixing, shift))
        return grad

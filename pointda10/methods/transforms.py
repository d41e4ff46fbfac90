"""Transforms of whole batches (batch, points, 3), with fixed shapes and no host synchronisation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.models.ops.primitives import farthest_points, gather


def turn_about(clouds: Tensor, axis: str, angles: Tensor) -> Tensor:
    """Turn each cloud by its angle, anticlockwise about "x", "y" or "z"."""
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    about_x = torch.stack([zero + 1, zero, zero, zero, cos, sin, zero, -sin, cos], 1).view(-1, 3, 3)
    shift = "xyz".index(axis)
    return clouds @ about_x.roll((shift, shift), (1, 2))


def in_farthest_order(clouds: Tensor) -> Tensor:
    """The points reordered from a random start, so that any prefix is an even subsample."""
    start = torch.randint(clouds.shape[1], (len(clouds),), device=clouds.device)
    return gather(clouds, farthest_points(clouds, clouds.shape[1], start))


def splice(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """A prefix of `first` that makes up `share` of the points, and one of `second`, shuffled."""
    size = first.shape[1]
    count = (share * size).round().long()
    slots = torch.rand(size, device=first.device).argsort()
    index = torch.where(slots < count, slots, slots - count + size)
    return torch.cat([first, second], 1).index_select(1, index)


def keep_one_side(clouds: Tensor, share: float) -> Tensor:
    """The `share` of points furthest along a random direction, repeated to the old number."""
    size = clouds.shape[1]
    along = (clouds * torch.randn_like(clouds[:, :1])).sum(2)
    kept = along.topk(math.ceil(share * size)).indices
    order = torch.rand(kept.shape[1], device=clouds.device).argsort()
    return gather(clouds, kept[:, order.repeat(math.ceil(1 / share))[:size]])


def distort(clouds: Tensor, spacing: float, strength: float, most_extent: float) -> Tensor:
    """Elastic distortion: add smoothed noise from a grid that starts one spacing below the cloud.

    Each cloud uses its own corner of one grid that is large enough for `most_extent`.
    """
    nodes = int(most_extent / spacing) + 3
    low, high = clouds.aminmax(dim=1, keepdim=True)
    steps = torch.arange(nodes, device=clouds.device)
    used = steps < ((high - low).mT / spacing).floor() + 3  # (batch, axis, nodes)
    box = ((steps[:, None] - steps).abs() <= 1) & used[..., None] & used[..., None, :]
    twice = torch.linalg.matrix_power(box.to(clouds.dtype) / 3, 2)
    noise = clouds.new_empty(len(clouds), 3, nodes, nodes, nodes).normal_()
    for axis in range(3):  # each turn smooths the first grid axis and moves it to the end
        noise = torch.einsum("bcxyz,bwx->bcyzw", noise, twice[:, axis])
    place = ((clouds - low) / spacing + 1) / (nodes - 1) * 2 - 1
    shift = F.grid_sample(noise, place.flip(2)[:, :, None, None], align_corners=True)
    return clouds + strength * shift.flatten(2).mT

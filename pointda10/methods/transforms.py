"""Transforms of whole batches (batch, points, 3), with fixed shapes and no host synchronisation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.models.ops.geometry import farthest_points, gather
from pointda10.models.ops.precision import full_precision

_ANGLES = 60  # that `canonicalise` tries within half a circle


def rotate(clouds: Tensor, axis: str, angles: Tensor) -> Tensor:
    """Rotate each cloud by its angle, anticlockwise about "x", "y" or "z"."""
    cos, sin, first = angles.cos()[:, None], angles.sin()[:, None], _next_axis(axis)
    axes, second = list(clouds.unbind(2)), (first + 1) % 3
    u, v = axes[first], axes[second]  # no matrix product, which a caller may have set to TF32
    axes[first], axes[second] = (
        torch.addcmul(u * cos, v, sin, value=-1),
        torch.addcmul(v * cos, u, sin),
    )
    return torch.stack(axes, 2)


def rotate_freely(clouds: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Rotate each cloud by a uniformly random rotation in 3D."""
    first, tilt, last = clouds.new_empty(3, len(clouds)).uniform_(-1, 1, generator=generator)
    tilted = rotate(rotate(clouds, "z", math.pi * first), "x", tilt.acos())
    return rotate(tilted, "z", math.pi * last)


def canonicalise(clouds: Tensor, axis: str | None) -> Tensor:
    """Rotate each cloud about `axis` until its box is tightest, and fit that box's centre and size.

    The longer side comes to lie along the next axis. Unlike the mean point, the box's centre does
    not depend on how densely each part was sampled. The result fills the unit ball. With no
    axis, the cloud keeps its pose.
    """
    turned = clouds if axis is None else rotate(clouds, axis, -_tightest_angles(clouds, axis))
    centred = turned.sub(turned.amin(1, keepdim=True) + turned.amax(1, keepdim=True), alpha=0.5)
    return centred / centred.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp_min(1e-6)


def _tightest_angles(clouds: Tensor, axis: str) -> Tensor:
    angles = torch.arange(_ANGLES, dtype=clouds.dtype, device=clouds.device) * (math.pi / _ANGLES)
    plane = clouds.roll(-_next_axis(axis), 2)[..., :2]
    with full_precision(clouds):
        along = torch.stack([angles.cos(), angles.sin()], 1) @ plane.mT
    length = along.amax(2) - along.amin(2)
    width = length.roll(_ANGLES // 2, 1)
    return angles[torch.where(length >= width, length * width, torch.inf).argmin(1)]


def mirror(clouds: Tensor, axis: str) -> Tensor:
    """Mirror a random half of the clouds in a plane through `axis`."""
    chosen = clouds.new_empty(len(clouds), 1, 1).uniform_() < 0.5
    across = torch.arange(3, device=clouds.device) == _next_axis(axis)
    return torch.where(chosen & across, -clouds, clouds)


def _next_axis(axis: str) -> int:
    return ("xyz".index(axis) + 1) % 3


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


def keep_one_side(clouds: Tensor, share: Tensor | float) -> Tensor:
    """The `share` of points furthest along a random direction, repeated to the old number.

    `share` is one number, or (batch, 1).
    """
    size = clouds.shape[1]
    order = (clouds * torch.randn_like(clouds[:, :1])).sum(2).argsort(1, descending=True)
    counts = (share * clouds.new_full((len(clouds), 1), size)).ceil().long()
    return _keep_first(clouds, order, counts)


def cut_hole(clouds: Tensor, share: float) -> Tensor:
    """Drop the `share` of points nearest to a random one, and repeat the rest to the old number.

    MetaSets (Huang et al., CVPR 2021) takes 0.24, 0.36 or 0.45.
    """
    size = clouds.shape[1]
    centres = gather(clouds, torch.randint(size, (len(clouds), 1), device=clouds.device))
    order = (clouds - centres).square().sum(2).argsort(1, descending=True)
    return _keep_first(clouds, order, max(1, size - int(share * size)))


def thin_out(clouds: Tensor, gate: float) -> Tensor:
    """Drop each point x with probability gate · ‖x − v‖ / 2, and repeat the rest to the old number.

    v is a random point of the unit sphere. MetaSets takes a gate of 1.3, 1.4 or 1.6.
    """
    sensors = F.normalize(torch.randn_like(clouds[:, :1]), dim=2)
    margins = torch.rand_like(clouds[..., 0]) - gate * (clouds - sensors).norm(dim=2) / 2
    counts = (margins > 0).sum(1, keepdim=True).clamp_min(1)
    return _keep_first(clouds, margins.argsort(1, descending=True), counts)


def self_occlude(clouds: Tensor, pixel: float) -> Tensor:
    """Keep the nearest point in each pixel of a random view, and repeat those to the old number.

    The clouds keep their pose. MetaSets takes a pixel's side of 0.017, 0.022 or 0.035.
    """
    view = rotate_freely(clouds)
    by_depth = view[..., 2].argsort(1, descending=True)
    row, column = (gather(view, by_depth)[..., :2] / pixel).floor().long().unbind(2)
    pixels, by_pixel = (row * 2**32 + column).sort(dim=1, stable=True)
    seen = pixels.diff(dim=1, prepend=pixels[:, :1] - 1) != 0
    order = by_depth.gather(1, by_pixel).gather(1, seen.byte().argsort(1, descending=True))
    return _keep_first(clouds, order, seen.sum(1, keepdim=True))


def _keep_first(clouds: Tensor, order: Tensor, counts: Tensor | int) -> Tensor:
    """The first `counts` (batch, 1) points in `order`, shuffled, with random repeats among them."""
    slots = torch.rand(clouds.shape[1], device=clouds.device).argsort()
    kept = torch.where(slots < counts, slots, torch.randint_like(slots, 2**31) % counts)
    return gather(clouds, order.gather(1, kept.expand_as(order)))


def distort(clouds: Tensor, spacing: float, strength: float, most_extent: float) -> Tensor:
    """Elastic distortion: add smoothed noise from a grid that starts one spacing below the cloud.

    Each cloud uses its own corner of one grid that is large enough for `most_extent`.
    """
    nodes = int(most_extent / spacing) + 3
    low, high = clouds.aminmax(dim=1, keepdim=True)
    steps = torch.arange(nodes, device=clouds.device)
    used = steps < ((high - low).mT / spacing).floor() + 3  # (batch, axis, nodes)
    box = ((steps[:, None] - steps).abs() <= 1) & used[..., None] & used[..., None, :]
    noise = clouds.new_empty(len(clouds), 3, nodes, nodes, nodes).normal_()
    with full_precision(clouds):
        twice = torch.linalg.matrix_power(box.to(clouds.dtype) / 3, 2)
        for axis in range(3):  # each turn smooths the first grid axis and moves it to the end
            noise = torch.einsum("bcxyz,bwx->bcyzw", noise, twice[:, axis])
    place = ((clouds - low) / spacing + 1) / (nodes - 1) * 2 - 1
    shift = F.grid_sample(noise, place.flip(2)[:, :, None, None], align_corners=True)
    return clouds + strength * shift.flatten(2).mT

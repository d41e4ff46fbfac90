"""Transforms of whole batches (batch, points, 3), with fixed shapes and no host synchronisation."""

import torch
from torch import Tensor


def turn_about(clouds: Tensor, axis: str, angles: Tensor) -> Tensor:
    """Turn each cloud by its angle, anticlockwise about "x", "y" or "z"."""
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    about_x = torch.stack([zero + 1, zero, zero, zero, cos, sin, zero, -sin, cos], 1).view(-1, 3, 3)
    shift = "xyz".index(axis)
    return clouds @ about_x.roll((shift, shift), (1, 2))

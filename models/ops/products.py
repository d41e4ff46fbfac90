"""Dense products with many rows.

On the CPU they are posed as 1×1 convolutions, which torch hands to oneDNN. Its matrix products go
to MKL instead, which reaches half that speed on AMD processors with AVX-512.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

_IMAGES = 16  # on one thread, torch keeps smaller batches away from oneDNN


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activate: Callable[[Tensor], Tensor] = lambda product: product,
) -> Tensor:
    """`activate(F.linear(...))`. Done in place on the returned view, that would cost copies."""
    if _has_onednn(x):
        images = activate(F.conv2d(_as_images(x), weight[..., None, None], bias))
        return images.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    return activate(F.linear(x.flatten(0, -2), weight, bias)).view(*x.shape[:-1], -1)


def gram(rows: Tensor) -> Tensor:
    """`rows.T @ rows`."""
    if _has_onednn(rows):
        images, width = _as_images(rows), rows.shape[1]
        return conv2d_weight(images, (width, width, 1, 1), images)[..., 0, 0]
    return rows.T @ rows


def _has_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def _as_images(x: Tensor) -> Tensor:
    images = math.gcd(math.prod(x.shape[:-1]), _IMAGES)
    return x.reshape(images, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)

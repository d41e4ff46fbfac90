"""A linear map, batch norm and an activation, as one layer."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointda10.models.ops.moments import Moments, edge_moments, row_moments, tensor_cores
from pointda10.models.ops.primitives import gather_max, product_max
from pointda10.models.ops.products import linear

_MOMENTUM = 0.1


class Layer(nn.Module):
    """The layer on (batch, channels), as usually computed. `slope` makes ReLU leaky."""

    def __init__(self, inputs: int, outputs: int, slope: float = 0.0, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias)
        self.norm = nn.BatchNorm1d(outputs, momentum=_MOMENTUM)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.norm(self.linear(x)))

    def activate(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(x, self.slope) if self.slope else x.relu_()


class PointLayer(Layer):
    """The same function on (..., channels) with many rows, with no tensor before the activation.

    The batch statistics of Wx are W·m and diag(W·C·Wᵀ), with m and C the moments of x. So the
    norm folds into the weight and bias beforehand. The activation is monotone, so a maximum can
    be taken first, of a product that is never stored.
    """

    def forward(self, x: Tensor) -> Tensor:
        x, moments = row_moments(x) if self.training else (x, None)
        return linear(x, *self._fold(moments), self.activate)

    def pool(self, x: Tensor) -> Tensor:
        """The layer, then the maximum over the last axis but one: (..., n, c) gives (..., c')."""
        x, moments = row_moments(x) if self.training else (x, None)
        weight, bias = self._fold(moments)
        return self.activate(product_max(x.flatten(0, -3), weight) + bias).view(*x.shape[:-2], -1)

    def edges(self, x: Tensor, neighbours: Tensor) -> Tensor:
        """EdgeConv: max over i's neighbours j of the layer on [x_j − x_i, x_i]."""
        weight, bias = self._fold(edge_moments(x, neighbours) if self.training else None)
        of_step, of_centre = weight.chunk(2, dim=1)
        farthest = gather_max(linear(x, of_step), neighbours)
        return self.activate(farthest + linear(x, of_centre - of_step, bias))

    def _fold(self, moments: Moments | None) -> tuple[Tensor, Tensor]:
        """The weight and bias of the linear map and the norm together."""
        norm, weight = self.norm, self.linear.weight
        bias = 0 if self.linear.bias is None else self.linear.bias
        mean, variance = cast(tuple[Tensor, Tensor], (norm.running_mean, norm.running_var))
        if moments is not None:
            running_mean, running_variance = mean, variance
            with tensor_cores(False):
                mean = weight @ moments.mean + bias
                variance = ((weight @ moments.covariance) * weight).sum(1).clamp_min(0)
            with torch.no_grad():
                running_mean.lerp_(mean, _MOMENTUM)
                running_variance.lerp_(variance * moments.rows / (moments.rows - 1), _MOMENTUM)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return weight * scale[:, None], norm.bias + (bias - mean) * scale

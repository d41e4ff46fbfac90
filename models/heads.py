"""Networks that read a backbone's features."""

from itertools import pairwise
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from pointda10.models.backbone import Backbone, Features
from pointda10.models.layers import Layer
from pointda10.models.ops.hidden import through_hidden


def classifier(backbone: Backbone, classes: int, hidden: tuple[int, ...] = (512, 256)) -> nn.Module:
    """Hidden layers, each followed by dropout, then a linear map to the logits."""
    layers: list[nn.Module] = []
    inputs = backbone.width
    for outputs in hidden:
        layers += [Layer(inputs, outputs, backbone.slope), nn.Dropout(0.5)]
        inputs = outputs
    return nn.Sequential(*layers, nn.Linear(inputs, classes))


def domain_classifier(width: int) -> nn.Module:
    """One logit for each feature. It has no batch norm, which would tie the items together."""
    return nn.Sequential(
        nn.Linear(width, 512),
        nn.ReLU(),
        nn.Linear(512, 256),
        nn.ReLU(),
        nn.Linear(256, 1),
        nn.Flatten(0),
    )


class TwinClassifiers(nn.Module):
    """Two classifiers of one shape. Their prediction is the mean of their logits."""

    def __init__(self, backbone: Backbone, classes: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.first = classifier(backbone, classes, hidden)
        self.second = classifier(backbone, classes, hidden)

    def both(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.first(features), self.second(features)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.both(features)
        return (first + second) / 2


class PointDecoder(nn.Module):
    """Coordinates for each point, from its own features and its cloud's. It serves training only.

    Three hidden layers with batch norm and ReLU, the first two with dropout.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.inputs = [*backbone.point_widths, backbone.width]
        widths = [sum(self.inputs), 256, 256, 128, 3]
        self.maps = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairwise(widths))
        self.norms = nn.ModuleList(
            nn.BatchNorm1d(width, track_running_stats=False) for width in widths[1:-1]
        )

    def forward(self, features: Features) -> Tensor:
        first, *later = self.maps.parameters()
        *of_points, of_cloud = first.split(self.inputs, dim=1)
        # The cloud's share of the first layer is one product for the cloud, not one a point.
        clouds, points, _ = features.per_point[0].shape
        z = F.linear(features.pooled, of_cloud)[:, None].expand(-1, points, -1).flatten(0, 1)
        for x, weight in zip(features.per_point, of_points, strict=True):
            z.addmm_(x.flatten(0, 1), weight.T)
        for norm, weight, dropout in zip(self.norms, later, (True, True, False), strict=True):
            z = through_hidden(z, cast(nn.BatchNorm1d, norm), weight, dropout=dropout)
        return z.view(clouds, points, 3)

"""Networks that read a backbone's features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointda10.models.backbone import Backbone, Features
from pointda10.models.layers import Layer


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
    """Coordinates for each point, from its own features and its cloud's."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.widths = [sum(backbone.point_widths), backbone.width]
        self.first = Layer(sum(self.widths), 256, bias=False)
        self.rest = nn.Sequential(
            nn.Dropout(0.5),
            Layer(256, 256, bias=False),
            nn.Dropout(0.5),
            Layer(256, 128, bias=False),
            nn.Linear(128, 3, bias=False),
        )

    def forward(self, features: Features) -> Tensor:
        # The cloud's share of the first layer is one product for the cloud, not one a point.
        of_point, of_cloud = self.first.linear.weight.split(self.widths, dim=1)
        product = F.linear(torch.cat(features.per_point, 2), of_point)
        return self.rest(self.first.finish(product + F.linear(features.pooled, of_cloud)[:, None]))

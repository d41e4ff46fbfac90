"""A backbone that every method can use, for tests that go through all of them."""

import torch
from torch import nn

from pointda10.models.backbone import Backbone, Features
from pointda10.models.layers import PointLayer


class Shallow(Backbone):
    width, point_widths = 64, (64, 64, 64)

    def __init__(self, joined=0):
        super().__init__()
        self.layers = nn.ModuleList(PointLayer(inputs, 64) for inputs in (3, 64, 64))
        self.wide = PointLayer(64 + joined, self.width)

    def early(self, points):
        features = [points]
        for layer in self.layers:
            features.append(layer(features[-1]))
        return features[1:]

    def late(self, early, joined=None):
        last = early[-1] if joined is None else torch.cat([early[-1], joined], 2)
        return Features(self.wide.pool(last), early)


SHALLOW = f"{__file__}:Shallow"

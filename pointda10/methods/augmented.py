from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.methods.base import Batch, Losses, Method, Setup, descend
from pointda10.methods.source_only import SourceOnly
from pointda10.methods.transforms import canonicalise, keep_one_side, mirror, self_occlude

SMOOTHING = 0.1
_STRETCH = 0.3  # the logarithm of the largest factor
# The share of clouds that lose one side, and the most points that they lose.
_CUT_WHOLE, _CUT_SCAN = (0.8, 0.75), (0.5, 0.3)
_SEEN_FROM_ONE_VIEW = 0.7  # the share of whole clouds
_PIXEL = 1.6  # over the root of the number of points, so that a view hides the same at any number
_MOST_NOISE = 0.04


class Augmented(SourceOnly):
    """All of `recommended` that needs no target: its control.

    Clouds are canonicalised, training sees simulated scans of them, and the source's class shares
    are kept out of the logits (Menon et al., ICLR 2021). Clouds with no up axis are neither rotated
    nor stretched.
    """

    # Source validation saturates long before the target's accuracy does.
    protocol_defaults: ClassVar = {"selection": "last"}

    label_counts: Tensor

    def __init__(self, setup: Setup, options: Method.Options) -> None:
        super().__init__(setup, options)
        up = "z" if setup.turn_axis == "none" else setup.turn_axis
        self.axis = up if setup.upright else None
        self.register_buffer("label_counts", torch.ones(setup.classes))

    def embed(self, points: Tensor) -> Tensor:
        return self.backbone(canonicalise(points, self.axis))

    def scan(self, clouds: Tensor, whole: bool = True) -> Tensor:
        """Another object of the same kind, as another sensor might have seen it.

        Less is hidden of clouds that may not be `whole`.
        """

        def uniform(low: float, high: float, width: int = 1) -> Tensor:
            return clouds.new_empty(len(clouds), 1, width).uniform_(low, high)

        shapes = canonicalise(clouds, self.axis)
        if self.axis:  # in any other pose, stretching would shear right angles
            shapes = shapes * uniform(-_STRETCH, _STRETCH, 3).exp()
        shapes = mirror(shapes, self.axis or "z")
        if whole:
            one_view = self_occlude(shapes, _PIXEL / clouds.shape[1] ** 0.5)
            shapes = torch.where(uniform(0, 1) < _SEEN_FROM_ONE_VIEW, one_view, shapes)
        share, most = _CUT_WHOLE if whole else _CUT_SCAN
        kept = uniform(1 - most, 1 - most + most / share).clamp_max(1)
        seen = keep_one_side(shapes, kept[:, 0])
        return self.setup.turn(seen.addcmul(torch.randn_like(seen), uniform(0, _MOST_NOISE)))

    def source_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        self.label_counts.index_add_(0, labels, self.label_counts.new_ones(len(labels)))
        return F.cross_entropy(logits + self.label_counts.log(), labels, label_smoothing=SMOOTHING)

    def step(self, batch: Batch) -> Losses:
        loss = self.source_loss(self(self.scan(batch.clean_source)), batch.labels)
        descend(self.optimiser, loss)
        return {"class": loss}

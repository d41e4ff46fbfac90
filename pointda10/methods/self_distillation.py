from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.methods.base import Batch, Losses, Method, Setup, cosine, descend
from pointda10.methods.teacher import MeanTeacher
from pointda10.methods.transforms import distort, keep_one_side
from pointda10.models.heads import classifier


class SelfDistillation(Method):
    """A student on strong views matches a mean teacher's feature of weak ones.

    Stage 1 of Cardace et al., WACV 2023. The student is what is scored.
    """

    protocol_defaults: ClassVar = {"weight_decay": 1e-4}

    class Options(Method.Options, frozen=True):
        occlude: bool | None = None  # the source's strong view; by default for a scanned target

    def __init__(self, setup: Setup, options: Options) -> None:
        super().__init__(setup, options)
        self.backbone = setup.backbone()
        self.head = classifier(self.backbone, setup.classes)
        self.teacher = MeanTeacher(self.backbone, momentum=0.999)
        self.occlude = setup.target_traits.scanned if options.occlude is None else options.occlude
        self.optimiser = self.adam(self.parameters(), self.one_cycle, decoupled_weight_decay=True)

    def one_cycle(self, time: float) -> float:
        """Up from a 25th of the protocol's rate for 30% of the steps, then down to nearly 0."""
        share, peak = time / self.setup.epochs, self.setup.learning_rate
        if share < 0.3:
            return peak + (peak / 25 - peak) * cosine(share / 0.3)
        return peak / 25e4 + (peak - peak / 25e4) * cosine((share - 0.3) / 0.7)

    def strong(self, clouds: Tensor) -> Tensor:
        distorted = distort(distort(clouds, 0.2, 0.4, most_extent=2), 0.8, 1.6, most_extent=4)
        chances = clouds.new_empty(len(clouds), 1, 1)
        clouds = torch.where(torch.rand_like(chances) < 0.95, distorted, clouds)
        return self.setup.jitter(clouds * chances.uniform_(0.7, 1.5))

    def step(self, batch: Batch) -> Losses:
        source = self.strong(self.setup.turn(batch.clean_source))
        source = self.backbone(keep_one_side(source, 0.7) if self.occlude else source)
        target = self.backbone(self.strong(batch.clean_target))
        clean = (batch.clean_source, batch.clean_target)
        teacher = torch.cat([self.teacher(self.setup.jitter(clouds)) for clouds in clean])
        distillation = F.cross_entropy(
            torch.cat([source, target]) / 0.5, (teacher / 0.1).softmax(1)
        )
        loss = F.cross_entropy(self.head(source), batch.labels)
        with torch.no_grad():  # the classifier's running statistics follow both domains too
            self.head(target)
        ramp = torch.exp(-5 * (1 - batch.time.floor() / self.setup.epochs) ** 2)
        descend(self.optimiser, loss + ramp * distillation)
        self.teacher.ema_update(self.backbone)
        return {"class": loss, "distillation": distillation}

import torch.nn.functional as F

from pointda10.methods.base import Batch, Losses, Method, Setup, descend
from pointda10.models.heads import classifier


class SourceOnly(Method):
    """No adaptation: cross-entropy on the source."""

    uses_target = False

    def __init__(self, setup: Setup, options: Method.Options) -> None:
        super().__init__(setup, options)
        self.backbone = setup.backbone()
        self.head = classifier(self.backbone, setup.classes)
        self.optimiser = self.adam(self.parameters())

    def step(self, batch: Batch) -> Losses:
        loss = F.cross_entropy(self(batch.source), batch.labels)
        descend(self.optimiser, loss)
        return {"class": loss}

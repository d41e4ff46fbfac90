"""Self-training: a last stage that can follow any method."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from pointda10.methods.base import Batch, Losses, Method, Stage, cosine, descend

_TOP_SHARE = 0.1
_TOP_RATE = 0.1  # of the protocol's. At the whole rate, a new Adam's first steps undo the training
_SELF_PACED_ROUNDS = 10


class SelfTraining(Method):
    """Fine-tune a trained method on the source and on its most confident target items.

    `top` is one round on the most confident tenth (Qin et al., NeurIPS 2019). `self-paced` is ten
    rounds on the items above a rising threshold (Zou et al., ICCV 2021).
    """

    pseudo_labels: Tensor  # −1 for an item that is left out

    def __init__(self, method: Method) -> None:
        super().__init__(method.setup, method.options)
        self.method, setup = method, method.setup
        self.self_paced = self.options.self_training == "self-paced"
        self.first_epoch = sum(stage.epochs for stage in method.stages())
        default_epochs = max(1, round(setup.epochs / (15 if self.self_paced else 10)))
        self.round_epochs = self.options.round_epochs or default_epochs
        self.register_buffer("pseudo_labels", torch.full((setup.target_items,), -1))
        self.schedules += method.schedules
        rate = self.wave if self.self_paced else self.fine_tuning_rate
        self.optimiser = self.adam(method.parameters(), rate)

    def fine_tuning_rate(self, time: float) -> float:
        return _TOP_RATE * self.setup.rate(self.first_epoch, self.round_epochs)(time)

    def wave(self, time: float) -> float:
        """A cosine that is never reset: the rate falls in one round and rises in the next."""
        return self.setup.learning_rate * cosine((int(time) - self.first_epoch) / self.round_epochs)

    def stages(self) -> list[Stage]:
        rounds = [
            Stage(
                "self-training",
                self.round_epochs,
                self.step,
                begin=partial(self.label, number),
                target_items=lambda: (self.pseudo_labels >= 0).nonzero()[:, 0],
            )
            for number in range(_SELF_PACED_ROUNDS if self.self_paced else 1)
        ]
        return self.method.stages() + rounds

    def label(self, round_number: int, target: Tensor) -> None:
        if self.self_paced:
            logits = self.infer(
                lambda x: self.predict(self.setup.jitter(self.setup.turn(x))), target
            )
            kept = logits.softmax(1).amax(1) > 0.8 + 0.005 * round_number
        else:
            logits = self.infer(self.predict, target)
            # By the log-odds against the prediction: float32 rounds many probabilities to 1.
            ordered = logits.sort(1, descending=True).values
            log_odds = (ordered[:, 1:] - ordered[:, :1]).logsumexp(1)
            kept = log_odds.argsort(stable=True).argsort() < math.ceil(_TOP_SHARE * len(target))
        self.pseudo_labels.copy_(torch.where(kept, logits.argmax(1), -1))

    def step(self, batch: Batch) -> Losses:
        loss = F.cross_entropy(self(batch.source), batch.labels)
        pseudo = F.cross_entropy(self(batch.target), self.pseudo_labels[batch.target_index])
        fading = (1 - 0.005 * (batch.time.floor() - self.first_epoch)).clamp_min(0)
        descend(self.optimiser, (fading if self.self_paced else 1) * (loss + pseudo))
        return {"class": loss, "pseudo": pseudo}

    def embed(self, points: Tensor) -> Tensor:
        return self.method.embed(points)

    def forward(self, points: Tensor) -> Tensor:
        return self.method(points)

    def predict(self, points: Tensor) -> Tensor:
        return self.method.predict(points)

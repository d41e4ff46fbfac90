import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from pointda10.methods.augmented import SMOOTHING, Augmented
from pointda10.methods.base import Batch, Losses, Method, Setup, Stage
from pointda10.methods.teacher import MeanTeacher
from pointda10.methods.transforms import canonicalise

_DEBIAS = 0.5  # 0 trusts the teacher on rare classes, and 1 would lift them to an equal share
_COMMON = 4 / 3  # equal shares. A smaller excess is as likely to be the teacher's mistake
_THRESHOLD = 0.8  # of the mean confidence in the same class
_SHARES_DECAY = 0.05  # of each batch on the running shares
_PRIOR_FLOOR = 0.1  # of an equal share, so that no class is ever ruled out
_CONFIDENCE_DECAY = 0.02  # of each item on its class's running confidence


class Recommended(Augmented):
    """Our own recipe: on scans of the target, a student learns a mean teacher's labels.

    Rare classes are lifted as in Wang et al., CVPR 2022. The target's class shares are estimated by
    expectation maximisation (Saerens et al., 2002), and favour common classes in the labels and in
    the scored logits.
    """

    uses_target = True

    shares: Tensor  # of the classes in the teacher's predictions
    confidence: Tensor
    prior: Tensor  # the estimated shares, squared and normalised

    def __init__(self, setup: Setup, options: Method.Options) -> None:
        super().__init__(setup, options)
        self.teacher = MeanTeacher(self.student(), momentum=0.95)
        self.register_buffer("shares", torch.full((setup.classes,), 1 / setup.classes))
        self.register_buffer("confidence", torch.full((setup.classes,), 0.5))
        self.register_buffer("prior", self.shares.clone())

    def predict(self, points: Tensor) -> Tensor:
        return self(points) + _floored_log(self.prior)

    def student(self) -> nn.Module:
        return nn.Sequential(self.backbone, self.head)

    def stages(self) -> list[Stage]:
        warm_up = self.setup.epochs // 4
        return [
            Stage("source", warm_up, self.step, uses_target=False),
            Stage("adapt", self.setup.epochs - warm_up, self.adapt),
        ]

    def pseudo_labels(self, clouds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cloud's label, whether that is confident, and offsets for the student's logits."""
        logits, classes = self.teacher(canonicalise(clouds, self.axis)), self.setup.classes
        self.shares.lerp_(logits.softmax(1).mean(0), _SHARES_DECAY)
        estimate = self.update_prior(logits)
        # Up to constants: the logs of min(1, share) and of max(1, 1 + 2 (estimate − _COMMON)), in
        # equal shares. Common classes win the doubtful clouds, and rare ones do not starve.
        rare = self.shares.clamp_max(1 / classes).log()
        common = (estimate - (_COMMON - 0.5) / classes).clamp_min(0.5 / classes).log()
        confidences, labels = (logits + common.sub(rare, alpha=_DEBIAS)).softmax(1).max(1)
        return labels, self.is_confident(confidences, labels), common.add(rare, alpha=_DEBIAS)

    def update_prior(self, logits: Tensor) -> Tensor:
        """One step of expectation maximisation, which gives the target's class shares.

        They come out too even, since the network has learnt its own labels. Hence the square.
        """
        estimate = _normalised(self.prior.sqrt())
        estimate.lerp_((logits + _floored_log(estimate)).softmax(1).mean(0), _SHARES_DECAY)
        self.prior.copy_(_normalised(estimate.square()))
        return estimate

    def is_confident(self, confidences: Tensor, labels: Tensor) -> Tensor:
        """Against each class's running mean, which this updates."""
        rate = min(_CONFIDENCE_DECAY, 1 / len(labels))  # so that no batch overshoots its own mean
        self.confidence.index_add_(0, labels, confidences - self.confidence[labels], alpha=rate)
        return confidences >= _THRESHOLD * self.confidence[labels]

    def adapt(self, batch: Batch) -> Losses:
        student = self.student()
        self.teacher.ema_update(student)
        labels, confident, offsets = self.pseudo_labels(batch.target)
        self.optimiser.zero_grad()

        # The source updates copies of the running statistics, so the kept ones are the target's.
        copies = {name: buffer.clone() for name, buffer in student.named_buffers()}
        source = canonicalise(self.scan(batch.clean_source), self.axis)
        loss = self.source_loss(functional_call(student, copies, source), batch.labels)
        loss.backward()  # at once, which frees the pass's activations

        logits = self(self.scan(batch.clean_target, whole=False)) + offsets
        each = F.cross_entropy(logits, labels, reduction="none", label_smoothing=SMOOTHING)
        pseudo = (each * confident).mean()
        pseudo.backward()
        self.optimiser.step()
        return {"class": loss, "pseudo": pseudo}


def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum()


def _floored_log(shares: Tensor) -> Tensor:
    return (shares + _PRIOR_FLOOR / len(shares)).log()

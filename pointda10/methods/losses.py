"""Losses that several methods share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def mmd(source: Tensor, target: Tensor, bandwidths: Callable[[Tensor], Sequence[Any]]) -> Tensor:
    """Biased MMD² (Gretton et al., JMLR 2012) of two batches (n, c).

    mean k(s, s') + mean k(t, t') − 2 mean k(s, t), with k = Σ_b exp(−d² / b). `bandwidths` is
    given the mean d² between two different items.
    """
    both, n = torch.cat([source, target]), len(source)
    both = both - both.mean(0).detach()
    products = both @ both.T
    norms = products.diagonal()
    distances = (norms[:, None] + norms - 2 * products).clamp_min(0)
    # The diagonal's gradient is zero, but as a difference of terms that a narrow kernel makes huge.
    distances = distances * (1 - torch.eye(len(both), dtype=both.dtype, device=both.device))
    mean = distances.detach().sum() / (len(both) * (len(both) - 1))
    kernel = torch.stack([(-distances / width).exp() for width in bandwidths(mean)]).sum(0)
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


def node_mmd(source: Tensor, target: Tensor) -> Tensor:
    """PointDAN's local loss on node features (batch, ...), with its released kernel widths."""
    widths = [2 * sigma**2 for sigma in (0.01, 0.1, 1, 10, 100)]
    return mmd(source.flatten(1), target.flatten(1), lambda mean: widths)


def twin_cross_entropy(logits: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
    return F.cross_entropy(logits[0], labels) + F.cross_entropy(logits[1], labels)


def discrepancy(logits: tuple[Tensor, Tensor]) -> Tensor:
    """|p₁ − p₂| of two classifiers, averaged over items and classes (Saito et al., CVPR 2018)."""
    return (logits[0].softmax(1) - logits[1].softmax(1)).abs().mean()


def domain_loss(logits: Tensor, sources: int) -> Tensor:
    """Binary cross-entropy, with the first `sources` items labelled as the source."""
    is_source = torch.arange(len(logits), device=logits.device) < sources
    return F.binary_cross_entropy_with_logits(logits, is_source.to(logits.dtype))


def reverse_gradient(x: Tensor, strength: Tensor) -> Tensor:
    """`x`, with its gradient multiplied by −strength (Ganin and Lempitsky, ICML 2015)."""
    return x.detach() - strength * (x - x.detach())


def information(logits: Tensor) -> Tensor:
    """H(mean p) − mean H(p), in nats: high for answers that are both sure and varied."""
    p = logits.softmax(1)
    return torch.special.entr(p.mean(0)).sum() - torch.special.entr(p).sum(1).mean()

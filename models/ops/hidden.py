"""Batch norm, ReLU, dropout and the next linear map, keeping only their input for the way back."""

from typing import Any

import torch
from torch import Tensor, nn

from pointda10.models.ops.primitives import chunks


def through_hidden(z: Tensor, norm: nn.BatchNorm1d, weight: Tensor, *, dropout: bool) -> Tensor:
    """`dropout(relu(norm(z))) @ weight.T` for rows (n, c), on batch statistics, dropping half."""
    kept = coin_flips(z) if dropout else None
    return _Hidden.apply(z, norm.weight, norm.bias, weight * (1 + dropout), kept, norm.eps)


def coin_flips(like: Tensor) -> Tensor:
    """Ones and zeros as bytes. Each draw gives 32, since drawing costs more than using them."""
    count, device = like.numel(), like.device
    draws = torch.randint(-(2**31), 2**31, (-(-count // 32),), dtype=torch.int32, device=device)
    shifts = torch.arange(8, dtype=torch.uint8, device=device)[:, None]
    return (draws.view(torch.uint8) >> shifts).bitwise_and_(1).flatten()[:count].view(like.shape)


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, gamma: Tensor, beta: Tensor, weight: Tensor, kept: Any, eps: float
    ) -> Tensor:
        mean, parts = z.mean(0), list(chunks(z, 2 * z.shape[1]))
        squares = torch.stack([(z[part] - mean).square_().sum(0) for part in parts])
        inverse = (squares.sum(0) / len(z) + eps).rsqrt()
        ctx.save_for_backward(z, mean, inverse, gamma, beta, weight, kept)
        product = z.new_empty(len(z), len(weight))
        for part in parts:
            hidden = _hidden(z[part] - mean, gamma * inverse, beta, kept, part)
            torch.mm(hidden, weight.T, out=product[part])
        return product

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, mean, inverse, gamma, beta, weight, kept = ctx.saved_tensors
        scale, parts = gamma * inverse, list(chunks(z, 2 * z.shape[1]))
        grad_z, grad_weight = torch.empty_like(z), torch.zeros_like(weight)
        grad_beta, grad_scale = torch.zeros_like(beta), torch.zeros_like(gamma)
        for part in parts:
            centred = z[part] - mean
            hidden = _hidden(centred, scale, beta, kept, part)
            grad_weight.addmm_(grad[part].T, hidden)
            passed = torch.mm(grad[part], weight, out=grad_z[part]).mul_(hidden.sign_())
            grad_beta += passed.sum(0)
            grad_scale += centred.mul_(passed).sum(0)
        through_variance = -grad_scale * inverse.square() / len(z)
        shift = -grad_beta / len(z) - mean * through_variance
        for part in parts:
            grad_z[part].add_(shift).addcmul_(z[part], through_variance).mul_(scale)
        return grad_z, grad_scale * inverse, grad_beta, grad_weight, None, None


def _hidden(centred: Tensor, scale: Tensor, beta: Tensor, kept: Any, part: slice) -> Tensor:
    hidden = torch.addcmul(beta, centred, scale).relu_()
    return hidden if kept is None else hidden.mul_(kept[part])

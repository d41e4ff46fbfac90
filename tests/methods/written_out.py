"""Each method's step, written out in plain torch.

A written-out step is a function that takes a plain copy of the method, used only as a bag of
modules, and returns the step. It makes its own optimisers. A step may have a `begin(time)`, for the
start of a stage.
"""

import math
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch.optim import Adam, AdamW

from pointda10.methods.regions import collapse_cell, curvature
from pointda10.methods.transforms import (
    canonicalise,
    in_farthest_order,
    keep_one_side,
    rotate,
    splice,
)
from pointda10.train.batches import random_batch
from tests import plain

EPOCHS, SIZE = 200, 6


def begun_with():
    """The source's clouds and labels, and the target's clouds."""
    torch.manual_seed(0)
    whole = random_batch(30, 32, 5)
    return whole.source.double(), whole.labels, whole.target.double()


def adam(*modules, lr=1e-4):
    return Adam([p for module in modules for p in module.parameters()], lr, weight_decay=5e-4)


def minimise(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def mmd2(x, y, widths):
    def kernel(a, b):
        squared = (a[:, None] - b[None]).square().sum(2)
        return sum(torch.exp(-squared / width) for width in widths).mean()

    return kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)


def node_mmd2(x, y):
    return mmd2(x.flatten(1), y.flatten(1), [2 * s * s for s in (0.01, 0.1, 1, 10, 100)])


def both_losses(head, features, labels):
    return F.cross_entropy(head.first(features), labels) + F.cross_entropy(
        head.second(features), labels
    )


def disagreement(head, features):
    return (head.first(features).softmax(1) - head.second(features).softmax(1)).abs().mean()


def reversed_by(x, strength):
    x = x.clone()
    x.register_hook(lambda grad: -strength * grad)
    return x


def source_only(m):
    optimiser = adam(m)
    return lambda b: minimise(optimiser, F.cross_entropy(m.head(m.backbone(b.source)), b.labels))


def mmd(m):
    optimiser = adam(m)

    def step(b):
        s, t = m.backbone(b.source), m.backbone(b.target)
        mean = torch.pdist(torch.cat([s, t])).square().mean().item()
        gap = mmd2(s, t, [mean / 4, mean / 2, mean, 2 * mean, 4 * mean])
        minimise(optimiser, F.cross_entropy(m.head(s), b.labels) + gap)

    return step


def dann(m):
    optimiser = adam(m)

    def step(b):
        s, t = m.backbone(b.source), m.backbone(b.target)
        strength = 2 / (1 + math.exp(-10 * b.time / EPOCHS)) - 1
        p_source, p_target = (m.critic(reversed_by(x, strength)).sigmoid() for x in (s, t))
        domain = -(p_source.log().mean() + (1 - p_target).log().mean()) / 2
        minimise(optimiser, F.cross_entropy(m.head(s), b.labels) + domain)

    return step


def coral(m):
    optimiser = adam(m)

    def step(b):
        s, t = m.backbone(b.source), m.backbone(b.target)
        gap = (torch.cov(s.T) - torch.cov(t.T)).square().sum() / 1024**2
        minimise(optimiser, F.cross_entropy(m.head(s), b.labels) + gap)

    return step


def certainty(p):
    return 1 + torch.exp((p * p.log()).sum(1)).detach()


def cdan(m, conditioned=False):
    optimiser = adam(m)

    def step(b):
        s, t = m.backbone(b.source), m.backbone(b.target)
        z = torch.cat([m.head(s), m.head(t)])
        f = reversed_by(torch.cat([s, t]), 2 / (1 + math.exp(-10 * b.time / EPOCHS)) - 1)
        p = z.softmax(1).detach()
        is_source = m.critic(torch.stack([*map(torch.kron, p, f)])).sigmoid()
        each = -torch.cat([is_source[:SIZE], 1 - is_source[SIZE:]]).log()
        domain = each @ certainty(p) / certainty(p).sum() if conditioned else each.mean()
        minimise(optimiser, F.cross_entropy(z[:SIZE], b.labels) + domain)

    return step


def mcc(m):
    optimiser = adam(m)

    def step(b):
        loss = F.cross_entropy(m.head(m.backbone(b.source)), b.labels)
        p = (m.head(m.backbone(b.target)) / 2.5).softmax(1)
        confusion = F.normalize(p.T @ certainty(p).diag() @ p, p=1)
        minimise(optimiser, loss + (confusion.sum() - confusion.trace()) / 5)

    return step


def adda(m):
    first, critic, encoder = adam(m.backbone, m.head), adam(m.critic), adam(m.backbone, lr=1e-6)

    def step(b):
        if b.time < EPOCHS / 2:
            minimise(first, F.cross_entropy(m.head(m.backbone(b.source)), b.labels))
            m.source_encoder.load_state_dict(m.backbone.state_dict())
            return
        s, t = m.source_encoder.eval()(b.source), m.backbone(b.target)
        p_source, p_target = m.critic(s).sigmoid(), m.critic(t.detach()).sigmoid()
        minimise(critic, -(p_source.log().mean() + (1 - p_target).log().mean()) / 2)
        minimise(encoder, -m.critic(t).sigmoid().log().mean())

    return step


def mcd(m, weight=1.0, local=False):
    heads, encoder = adam(m.head), adam(m.backbone)

    def step(b):
        extra = 0
        if local:
            (s, s_nodes), (t, t_nodes) = map(m.backbone.with_nodes, (b.source, b.target))
            extra = node_mmd2(s_nodes.features, t_nodes.features)
        else:
            s, t = m.backbone(b.source), m.backbone(b.target)
        loss = both_losses(m.head, s.detach(), b.labels)
        minimise(heads, loss - weight * disagreement(m.head, t.detach()))
        loss = both_losses(m.head, s, b.labels)
        minimise(encoder, loss + weight * disagreement(m.head, t) + extra)

    return step


def pointdan(m):
    return mcd(m, local=True)


def pointdan_released(m):
    named = [*m.backbone.named_parameters(), *m.norm.named_parameters()]
    encoder = Adam([p for name, p in named if "edge_weights" not in name], weight_decay=5e-4)
    heads, local = adam(m.head), adam(m.backbone, m.norm, m.source_attention, m.target_attention)

    def attended(points, attention):
        features, nodes = m.backbone.with_nodes(points)
        m.norm(features)
        u = nodes.features.transpose(1, 2).reshape(SIZE, 4096)
        return attention.norm(u * attention.gate(u) + u)

    def step(b):
        e = int(b.time)
        encoder.param_groups[0]["lr"] = 1e-4 * (1 + math.cos(math.pi * e / 250)) / 2
        heads.param_groups[0]["lr"] = 2e-4 * (1 + math.cos(math.pi * e / 250)) / 2
        local.param_groups[0]["lr"] = 1e-4 * 0.5 ** (e // 5 if e <= 30 else e // 10)
        s, t = m.norm(m.backbone(b.source)), m.norm(m.backbone(b.target))
        t = reversed_by(t, math.sin(math.pi / 2 * (e + 1) / 200))
        (both_losses(m.head, s, b.labels) - disagreement(m.head, t)).backward()
        encoder.step(), heads.step()
        encoder.zero_grad(set_to_none=False), heads.zero_grad(set_to_none=False)
        s, t = attended(b.source, m.source_attention), attended(b.target, m.target_attention)
        node_mmd2(s, t).backward()
        local.step()
        local.zero_grad(set_to_none=False)

    return step


def mixup(m, b):
    share, partner = torch.rand((), dtype=torch.float64), torch.rand(SIZE).argsort()
    first, second = in_farthest_order(b.source), in_farthest_order(b.source[partner])
    z = m.head(m.backbone(splice(first, second, share)))
    return share * F.cross_entropy(z, b.labels) + (1 - share) * F.cross_entropy(
        z, b.labels[partner]
    )


def pcm(m):
    optimiser = adam(m)
    return lambda b: minimise(optimiser, mixup(m, b))


def reconstruction(m, b):
    deformed, loss = collapse_cell(b.target, 40), 0
    features = m.backbone.features(deformed.clouds)
    m.head(features.pooled)
    for x, y, inside in zip(b.target, m.decoder(features), deformed.inside, strict=True):
        squared = (x[inside][:, None] - y[inside]).square().sum(2)
        loss = loss + (squared.amin(0).mean() + squared.amin(1).mean()) / SIZE
    return loss, features, deformed.inside


def defrec(m, mixed=False):
    optimiser = adam(m)

    def step(b):
        loss = mixup(m, b) if mixed else F.cross_entropy(m.head(m.backbone(b.source)), b.labels)
        minimise(optimiser, 0.8 * loss + 20 * 0.2 * reconstruction(m, b)[0])

    return step


def mlsp(m):
    optimiser, counter = adam(m), m.count_decoder

    def step(b):
        mixed, (chamfer, features, inside) = mixup(m, b), reconstruction(m, b)
        around = plain.rows(b.target, plain.nearest(b.target, b.target, 20))
        normals = torch.linalg.svd(around - around.mean(2, keepdim=True)).Vh[:, :, 2]
        cosines = F.cosine_similarity(m.normal_decoder(features), normals, 2).flatten()
        n = (torch.cdist(b.target, b.target) < 0.1 * math.sqrt(1024 / 70)).sum(2).flatten()
        n = n.clamp_max(30)
        x = torch.cat([*features.per_point, features.pooled[:, None].expand(-1, 70, -1)], 2)
        x = F.dropout(counter.norms[0](counter.maps[0](x.flatten(0, 1))).relu())
        z = counter.bins(F.dropout(counter.layers[1](F.dropout(counter.layers[0](x)))))
        bins = sum(F.cross_entropy(z, k, reduction="none") for k in (n // 2, (n + 1) // 2)) / 2
        error = (z.softmax(1) @ torch.arange(0.0, 32, 2).double() - n).abs()
        each = -0.5 * cosines.abs() + 0.05 * bins + 0.0025 * error
        weights = torch.where(inside, 27.0, 1.0).flatten().double()
        minimise(optimiser, 0.5 * mixed + 10 * chamfer + each @ weights / weights.sum())

    return step


def pcfea(m):
    optimiser = adam(m)

    def refresh(epoch):
        source, labels, target = begun_with()
        m.eval()
        s, t = (m.backbone(m.setup.jitter(m.setup.turn(x))).detach() for x in (source, target))
        m.train()
        share = Fraction(epoch - 20, 180)
        for c in range(5):
            pool = []
            for own, kept in (s[labels == c], 1 - share), (t[m.head(t).argmax(1) == c], share):
                by_confidence = m.head(own).softmax(1).amax(1).argsort(descending=True)
                pool.append(own[by_confidence[: int(kept * len(own))]])
            m.source_means[c], m.means[c] = s[labels == c].mean(0), torch.cat(pool).mean(0)
            m.covariances[c] = torch.cov(torch.cat(pool).T, correction=0)

    def step(b):
        s, t = m.backbone(b.source), m.backbone(b.target)
        if b.time < 20:
            minimise(optimiser, F.cross_entropy(m.head(s), b.labels))
            return
        loss = 0
        for z, y in zip(m.head(s), b.labels, strict=True):
            d = m.head.weight - m.head.weight[y]
            spread = 0.25 * int(b.time) / EPOCHS / 2 * (d @ m.covariances[y] @ d.T).diag()
            loss += F.cross_entropy(z + d @ (m.means[y] - m.source_means[y]) + spread, y) / SIZE
        for f, y in (s, b.labels), (t, m.head(t).argmax(1)):
            loss += F.cross_entropy(F.cosine_similarity(f[:, None], m.means, 2) / 2, y)
        minimise(optimiser, loss)

    step.begin = lambda time: refresh(int(time) // 10 * 10)
    return step


def gast(m):
    optimiser = adam(m)

    def step(b):
        loss = 0.5 * F.cross_entropy(m.head(m.backbone(b.source)), b.labels)
        for x in (b.source, b.target):
            share, (a, c) = torch.rand((), dtype=torch.float64), torch.randint(4, (2, SIZE))
            first = rotate(in_farthest_order(x), "x", a.double() * math.pi / 2)
            second = rotate(in_farthest_order(x), "y", c.double() * math.pi / 2)
            z = m.rotation_head(m.backbone(splice(first, second, share)))
            turns = share * F.cross_entropy(z[:, :4], a) + (1 - share) * F.cross_entropy(
                z[:, 4:], c
            )
            deformed = collapse_cell(x, 20)
            z = m.location_head(m.backbone(deformed.clouds))
            bends = zip(curvature(x), deformed.inside, strict=True)
            weights = torch.stack([bend[inside].sum() / bend.sum() for bend, inside in bends])
            cells = F.cross_entropy(z, deformed.cell, reduction="none") @ weights / weights.sum()
            loss = loss + 0.2 * turns + 0.5 * cells
        minimise(optimiser, loss)

    return step


def ema_update(teacher, student, most):
    momentum = min(1 - 1 / (teacher.updates.item() + 1), most)
    teacher.updates += 1
    for name, value in teacher.network.state_dict().items():
        if value.is_floating_point():
            value.copy_(momentum * value + (1 - momentum) * student.state_dict()[name])


def self_distillation(m):
    optimiser = AdamW([*m.backbone.parameters(), *m.head.parameters()], weight_decay=1e-4)
    teacher = m.teacher.network

    def step(b):
        optimiser.param_groups[0]["lr"] = m.one_cycle(b.time.item())
        s = m.backbone(keep_one_side(m.strong(m.setup.turn(b.clean_source)), 0.7))
        t = m.backbone(m.strong(b.clean_target))
        weak = [teacher.eval()(m.setup.jitter(x)) for x in (b.clean_source, b.clean_target)]
        sd = -((torch.cat(weak) / 0.1).softmax(1) * (torch.cat([s, t]) / 0.5).log_softmax(1)).sum(1)
        ramp = math.exp(-5 * (1 - int(b.time) / EPOCHS) ** 2)
        loss = F.cross_entropy(m.head(s), b.labels)
        m.head(t)
        minimise(optimiser, loss + ramp * sd.mean())
        ema_update(m.teacher, m.backbone, 0.999)

    return step


def balanced_source_loss(m, b):
    m.label_counts += torch.bincount(b.labels, minlength=5)
    logits = m.head(m.backbone(canonicalise(m.scan(b.clean_source), "x")))
    return smoothed_loss(logits + (m.label_counts / m.label_counts.sum()).log(), b.labels).mean()


def smoothed_loss(logits, labels):
    return -((0.9 * F.one_hot(labels, 5).double() + 0.1 / 5) * logits.log_softmax(1)).sum(1)


def augmented(m):
    optimiser = adam(m.backbone, m.head)
    return lambda b: minimise(optimiser, balanced_source_loss(m, b))


def recommended(m):
    optimiser = adam(m.backbone, m.head)
    student, teacher = torch.nn.Sequential(m.backbone, m.head), m.teacher.network

    def step(b):
        if b.time < EPOCHS / 4:
            minimise(optimiser, balanced_source_loss(m, b))
            return
        ema_update(m.teacher, student, 0.95)
        p = teacher.eval()(canonicalise(b.target, "x")).softmax(1)
        m.shares = 0.95 * m.shares + 0.05 * p.mean(0)
        estimate = F.normalize(m.prior.sqrt(), p=1, dim=0)
        estimate = 0.95 * estimate + 0.05 * F.normalize(p * (estimate + 0.02), p=1).mean(0)
        m.prior = F.normalize(estimate**2, p=1, dim=0)
        rare = (5 * m.shares).clamp_max(1).sqrt()
        common = 1 + 2 * (5 * estimate - 4 / 3).relu()
        confidences, labels = F.normalize(p * common / rare, p=1).max(1)
        for label in labels.unique():
            m.confidence[label] += 0.02 * (confidences[labels == label] - m.confidence[label]).sum()
        sure = confidences >= 0.8 * m.confidence[labels]
        norms = [norm for norm in student.modules() if isinstance(norm, torch.nn.BatchNorm1d)]
        for norm in norms:
            norm.momentum = 0
        loss = balanced_source_loss(m, b)
        for norm in norms:
            norm.momentum = 0.1
            norm.num_batches_tracked -= 1
        logits = student(canonicalise(m.scan(b.clean_target, False), "x")) + (common * rare).log()
        minimise(optimiser, loss + smoothed_loss(logits, labels)[sure].sum() / SIZE)

    return step


WRITTEN_OUT = {
    "source-only": source_only,
    "supervised": source_only,
    "mmd": mmd,
    "dann": dann,
    "adda": adda,
    "mcd": mcd,
    "coral": coral,
    "cdan": cdan,
    "mcc": mcc,
    "pointdan": pointdan,
    "pointdan-gl": pointdan,
    "pointdan-glap": pointdan,
    "pointdan-released": pointdan_released,
    "pcm": pcm,
    "defrec": defrec,
    "defrec-pcm": lambda m: defrec(m, mixed=True),
    "gast": gast,
    "mlsp": mlsp,
    "self-distillation": self_distillation,
    "pcfea": pcfea,
    "source-only-augmented": augmented,
    "recommended": recommended,
}

"""The methods that see no source, against steps written out in plain torch."""

import torch
import torch.nn.functional as F
from torch.optim import Adam

from tests import plain
from tests.methods.test_steps import batch_at, build
from tests.methods.written_out import begun_with, minimise


def norms_of(method):
    return [one for one in method.modules() if isinstance(one, torch.nn.BatchNorm1d)]


def mean_entropy(p):
    return torch.special.entr(p).sum(-1).mean()


def test_adabn_keeps_the_mean_of_the_batches_statistics():
    method, oracle = build("adabn"), plain.make_plain(build("adabn")).eval()
    for time in (1.0, 2.0, 3.0):
        for norm in norms_of(oracle):
            norm.train().momentum = 1 / time
        method.train().step(batch_at(time))
        oracle(batch_at(time).clean_target)
        oracle.batches += 1
    plain.assert_same_state(method, oracle, tolerance=1e-7)


def test_tent_scores_each_batch_before_its_update():
    method, oracle = build("tent"), plain.make_plain(build("tent"))
    norms = torch.nn.ModuleList(norms_of(oracle.eval())).train()
    optimiser = Adam(norms.parameters(), 1e-3)
    for time in (1.0, 2.0, 3.0):
        clouds = batch_at(time).target
        logits = oracle(clouds)
        minimise(optimiser, mean_entropy(logits.softmax(1)))
        torch.testing.assert_close(method.eval().test_step(clouds), logits)
    plain.assert_same_state(method, oracle, tolerance=1e-7)


def test_shot_labels_by_centroids_and_trains_the_encoder_alone():
    method, oracle = build("shot"), plain.make_plain(build("shot"))
    optimiser, target = Adam(oracle.backbone.parameters(), weight_decay=5e-4), begun_with()[2]
    for one in (method, oracle):  # or a new network would give all clouds one feature
        for _ in range(30):
            one.eval().backbone.train()(target)

    with torch.no_grad():
        features = oracle.eval().backbone(target)
        weights = oracle.head(features).softmax(1)
        features = torch.cat([features, torch.ones(30, 1)], 1)
        features /= features.norm(dim=1, keepdim=True)
        for _ in range(2):
            centroids = weights.T @ features / (weights.sum(0)[:, None] + 1e-8)
            labels = F.cosine_similarity(features[:, None], centroids, 2).argmax(1)
            weights = torch.eye(5).double()[labels]
    method.stages()[0].begin(target)
    assert torch.equal(method.pseudo_labels, oracle.pseudo_labels.copy_(labels))
    assert len(labels.unique()) > 1

    optimiser.param_groups[0]["lr"] = 1e-5
    oracle.backbone.train()
    for time in (1.0, 2.0, 3.0):
        method.set_rates(time)
        method.train().step(batch := batch_at(time))
        p = oracle(batch.target).softmax(1)
        pseudo = F.nll_loss(p.log(), labels[batch.target_index])
        minimise(optimiser, 0.3 * pseudo + mean_entropy(p) - mean_entropy(p.mean(0)))
    plain.assert_same_state(method, oracle, tolerance=1e-7)
    assert len(method.stages()) == 20

"""Each method's step against its written-out one, on the plain layers."""

import pytest
import torch
import torch.nn.functional as F
from torch.optim import Adam, lr_scheduler

from pointda10.data.provenance import Traits
from pointda10.methods import transforms
from pointda10.methods.registry import METHODS
from pointda10.models.ops import norms
from pointda10.models.pointnet import PointNet
from pointda10.runs.protocols import load_protocol
from pointda10.train.assemble import make_method
from pointda10.train.batches import random_batch
from pointda10.train.loop import train
from pointda10.train.workload import Workload
from tests import plain
from tests.methods.written_out import (
    SIZE,
    WRITTEN_OUT,
    begun_with,
    cdan,
    mcd,
    minimise,
    recommended,
)


def build(name, protocol="paper", changes=None, **options):
    cls = METHODS.find(name).cls
    protocol = load_protocol(protocol).model_copy(
        update={**cls.protocol_defaults, **(changes or {})}
    )
    setup = {"classes": 5, "target": "scannet", "target_items": 30}
    setup["target_traits"] = Traits(scanned=True)
    return make_method(cls, cls.Options(**options), PointNet, protocol, **setup).double()


def batch_at(time):
    torch.manual_seed(int(time))
    batch = random_batch(SIZE, 70, 5)._replace(time=torch.tensor(time))
    return batch._make(x.double() if x.is_floating_point() else x for x in batch)


def assert_steps_agree(method, oracle, written_step, times=(12.5, 101.0, 150.25)):
    last_stage, by_epoch = None, [stage for stage in method.stages() for _ in range(stage.epochs)]
    for time in times:
        stage = by_epoch[int(time)]
        if stage.begin and stage != last_stage:
            source, labels, target = begun_with()
            if stage.begin_source:
                stage.begin_source(source, labels)
            stage.begin(target)
            if hasattr(written_step, "begin"):
                written_step.begin(time)
        last_stage = stage
        method.train()
        method.set_rates(time)
        stage.step(batch_at(time))
        written_step(batch_at(time))
    plain.assert_same_state(method, oracle, tolerance=1e-7)


@pytest.mark.parametrize("name", sorted({*METHODS.bundled} - {"adabn", "shot", "tent"}))
def test_step_is_the_written_out_one(name, monkeypatch):
    monkeypatch.setattr(norms, "dropout_mask", lambda like: F.dropout(torch.ones_like(like)) > 0)
    oracle = plain.make_plain(build(name))
    assert_steps_agree(build(name), oracle, WRITTEN_OUT[name](getattr(oracle, "method", oracle)))


def test_recommended_s_step_with_a_common_class(monkeypatch):
    monkeypatch.setattr(norms, "dropout_mask", lambda like: F.dropout(torch.ones_like(like)) > 0)
    method, oracle = build("recommended"), plain.make_plain(build("recommended"))
    for one in (method, oracle):
        one.prior.fill_(0.1)[0] = 0.6
    assert_steps_agree(method, oracle, recommended(oracle), times=(101.0,))


@pytest.mark.parametrize(
    ("switches", "written"),
    [
        ({"global_alignment": False}, {"weight": 0.0, "local": True}),
        ({"local_alignment": False}, {}),
    ],
)
def test_pointdan_switches(switches, written):
    oracle = plain.make_plain(build("pointdan", **switches))
    assert_steps_agree(build("pointdan", **switches), oracle, mcd(oracle, **written))


def test_cdan_with_entropy_conditioning():
    oracle = plain.make_plain(build("cdan"))
    method = build("cdan", entropy_conditioning=True)
    assert_steps_agree(method, oracle, cdan(oracle, conditioned=True), times=(101.0,))


@pytest.mark.parametrize(
    ("epochs", "lengths"),
    [(100, [10] + [5] * 18), (150, [15] + [8] * 16 + [7]), (3, [1, 1, 1]), (1, [0, 1])],
)
def test_pcfea_s_refreshes_scale_with_the_epochs(epochs, lengths):
    method = build("pcfea", changes={"epochs": epochs})
    assert [stage.epochs for stage in method.stages()] == lengths


def without_up_axis(name, turn_axis):
    """A method, and one batch of noise an epoch. Either the turns or the domains have no axis."""
    small = {"epochs": 2, "points": 32, "batch_size": 4, "turn_axis": turn_axis}
    traits = Traits(upright=turn_axis == "all")
    facts = {"classes": 2, "target": "target", "source_traits": traits, "target_traits": traits}
    protocol = load_protocol("aligned").model_copy(update=small)
    return Workload(name, "pointnet", protocol, facts=facts).build(torch.device("cpu"), steps=1)


@pytest.mark.parametrize("name", METHODS.bundled)
def test_with_no_up_axis_no_method_turns_a_cloud_of_its_own_accord(name, monkeypatch):
    turns = []
    monkeypatch.setattr(transforms, "_tightest_angles", lambda *given: turns.append(given))
    monkeypatch.setattr("pointda10.methods.gast.rotate", lambda *given: turns.append(given))
    method, data = without_up_axis(name, "none")
    assert list(train(method, data, seed=0))
    assert method.infer(method.predict, data.target.fixed()).isfinite().all()
    assert not turns


@pytest.mark.parametrize("turn_axis", ["all", "none", "z"])
def test_with_no_up_axis_simulated_scans_keep_their_shape(turn_axis, monkeypatch):
    monkeypatch.setattr("pointda10.methods.augmented._MOST_NOISE", 0)
    method, _ = without_up_axis("recommended", turn_axis)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 3).expand(20, -1, -1)
    radii = method.scan(transforms.rotate_freely(corners)).norm(dim=2)
    torch.testing.assert_close(radii, torch.ones(20, 8))
    assert method.axis is None


@pytest.mark.parametrize(("whole", "least"), [(True, 0.25), (False, 0.7)])
def test_a_simulated_scan_cuts_a_whole_shape_deeper_than_a_scan(monkeypatch, whole, least):
    monkeypatch.setattr("pointda10.methods.augmented._MOST_NOISE", 0)
    monkeypatch.setattr("pointda10.methods.augmented._SEEN_FROM_ONE_VIEW", 0)
    torch.manual_seed(0)
    scans = build("source-only-augmented").scan(torch.rand(200, 100, 3).double(), whole)
    kept = [len(scan.unique(dim=0)) / 100 for scan in scans]
    assert (min(kept), max(kept)) == (pytest.approx(least, abs=0.03), 1)


def test_recommended_leaves_out_labels_below_their_class_s_bar():
    method, oracle = build("recommended"), plain.make_plain(build("recommended"))
    for one in (method, oracle):
        one.confidence.fill_(0.1)
    assert method.pseudo_labels(batch_at(60.0).target)[1].all()
    assert not build("recommended").pseudo_labels(batch_at(60.0).target)[1].any()
    oracle.pseudo_labels(batch_at(60.0).target)
    assert_steps_agree(method, oracle, recommended(oracle))


def test_recommended_finds_the_class_shares_and_predicts_with_them(monkeypatch):
    """The teacher is calibrated for equal shares, on two classes that overlap."""
    method = build("recommended")
    torch.manual_seed(0)
    x = torch.randn(4000).double() + torch.where(torch.arange(4000) < 3200, 1, -1)
    logits = F.pad(torch.stack([x, -x], 1), (0, 3), value=-99)
    monkeypatch.setattr(method.teacher, "forward", lambda clouds: logits)
    for _ in range(300):
        method.pseudo_labels(batch_at(0.0).target)
    assert method.update_prior(logits)[0].item() == pytest.approx(0.8, abs=0.03)
    assert method.prior[0].item() == pytest.approx(0.8**2 / (0.8**2 + 0.2**2), abs=0.02)
    assert method.shares[0] < 0.7
    monkeypatch.setattr(method, "forward", lambda clouds: logits)
    wrong = [z.argmax(1) != (torch.arange(4000) >= 3200) for z in (method.predict(x), logits)]
    assert wrong[0].sum() < 0.9 * wrong[1].sum()
    assert method.predict(x).isfinite().all()


@pytest.mark.parametrize(("first_share", "label"), [(0.25, 1), (0.6, 0)])
def test_recommended_gives_a_doubtful_cloud_only_to_a_clearly_common_class(
    monkeypatch, first_share, label
):
    method = build("recommended")
    shares = torch.tensor([first_share, *[(1 - first_share) / 4] * 4])
    method.prior.copy_(F.normalize(shares**2, p=1, dim=0))
    doubtful = torch.tensor([[0.27, 0.31, 0.14, 0.14, 0.14]]).double().log()
    monkeypatch.setattr(method.teacher, "forward", lambda clouds: doubtful)
    assert method.pseudo_labels(batch_at(0.0).target)[0].tolist() == [label]


def test_global_alignment_alone_is_mcd():
    oracle = plain.make_plain(build("mcd"))
    method = build("pointdan", local_alignment=False, adaptive=False)
    assert_steps_agree(method, oracle, mcd(oracle))


def test_self_paced_step_fades_and_its_rate_falls_then_rises():
    method = build("source-only", "aligned", self_training="self-paced")
    oracle = plain.make_plain(build("source-only", "aligned", self_training="self-paced"))
    optimiser = Adam(oracle.parameters(), weight_decay=5e-5)
    for one in (method, oracle):
        one.pseudo_labels[:] = torch.arange(30).flip(0) % 5
    for epoch, rate, alpha in [(150, 1e-3, 1), (155, 5e-4, 0.975), (170, 1e-3, 0.9)]:
        method.set_rates(epoch)
        method.step(batch_at(float(epoch)))
        b, optimiser.param_groups[0]["lr"] = batch_at(float(epoch)), rate
        loss = F.cross_entropy(oracle(b.source), b.labels)
        loss = loss + F.cross_entropy(oracle(b.target), torch.tensor([4, 3, 2, 1, 0, 4]))
        minimise(optimiser, alpha * loss)
    plain.assert_same_state(method, oracle, tolerance=1e-7)
    assert [stage.epochs for stage in method.stages()] == [150] + [10] * 10


def test_top_fine_tunes_at_a_tenth_of_the_protocol_s_rate():
    method = build("source-only", "aligned", self_training="top", round_epochs=2)
    for epoch, rate in [(150, 1e-4), (151, 5e-5)]:
        method.set_rates(epoch)
        assert method.optimiser.param_groups[0]["lr"] == pytest.approx(rate)


def test_self_training_policies_keep_the_surest_items():
    confidences = torch.linspace(0.51, 0.999, 30, dtype=torch.float64)
    logits = torch.stack([1 - confidences, confidences], 1).log()
    clouds = torch.zeros(30, 40, 3, dtype=torch.float64)
    for policy, round_number, kept in [
        ("top", 0, confidences > confidences[-4]),
        ("self-paced", 0, confidences > 0.8),
        ("self-paced", 9, confidences > 0.845),
    ]:
        method = build("source-only", self_training=policy)
        method.method.predict = lambda points: logits
        stage = method.stages()[1 + round_number]
        stage.begin(clouds)
        assert torch.equal(method.pseudo_labels, torch.where(kept, 1, -1))
        assert torch.equal(stage.target_items(), kept.nonzero()[:, 0])


@pytest.mark.parametrize("name", METHODS.names())
def test_a_weight_decay_that_is_set_reaches_every_optimiser(name):
    method = build(name, changes={"weight_decay": 0.125})
    groups = [group for optimiser, _ in method.schedules for group in optimiser.param_groups]
    assert {group["weight_decay"] for group in groups} == (set() if name == "adabn" else {0.125})


def test_schedules_are_torch_s():
    def rates(scheduler, steps):
        for _ in range(steps):
            yield scheduler.get_last_lr()[0]
            scheduler.optimizer.step(), scheduler.step()

    def optimiser():
        return Adam([torch.zeros(1)], 1e-3)

    method = build("self-distillation", "aligned")
    by_epoch = list(rates(lr_scheduler.CosineAnnealingLR(optimiser(), 150), 150))
    assert [method.setup.rate()(epoch + 0.7) for epoch in range(150)] == pytest.approx(by_epoch)
    by_step = list(rates(lr_scheduler.OneCycleLR(optimiser(), 1e-3, 3000), 3000))
    assert [method.one_cycle(step / 20) for step in range(3000)] == pytest.approx(by_step, abs=3e-6)

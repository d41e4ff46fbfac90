"""Replayed steps against eager ones, and the steps that must not be replayed."""

import logging

import pytest
import torch

from benchmarks.steps import chosen_steps
from pointda10.methods import Method
from pointda10.methods.registry import BACKBONES, METHODS
from pointda10.selfcheck.comparison import Mismatch
from pointda10.selfcheck.replays import compare_replay
from pointda10.testing import toy
from pointda10.train.execution import FastPath
from pointda10.train.replayable import Trace
from pointda10.train.workload import Workload
from tests.gpu.standin import SMALL_BACKBONE, Recording, StandIn
from tests.shallow import SHALLOW
from tests.train.test_runs import outcome, stop_after_one_epoch

# A real rate that moves from epoch to epoch, and five steps in each.
OVERRIDES = {"learning_rate": 1e-3, "schedule": "cosine", "round_epochs": 2}


@pytest.fixture(autouse=True)
def _rates_in_float32(monkeypatch):
    """As a graph holds them, so that the eager run can have the same bits."""

    def set_rates(method, time):
        exact(method, time)
        for group in (g for optimiser, _ in method.schedules for g in optimiser.param_groups):
            if isinstance(group["lr"], float):
                group["lr"] = torch.tensor(group["lr"]).item()

    exact = Method.set_rates
    monkeypatch.setattr(Method, "set_rates", set_rates)


@pytest.fixture
def root(tmp_path):
    return toy.make_root(tmp_path / "root", train=20, test=5)


def on(card, run):
    return {"card": card, "paths": {run.workload.key: FastPath(graphs=True)}}


def train(root, out, method, card=None, overrides=OVERRIDES, **request):
    if method in ("supervised", "adabn", "shot"):  # they have no rounds of self-training
        overrides = {key: value for key, value in overrides.items() if key != "round_epochs"}
    runs = toy.plan_runs(root, root / out, method, overrides=overrides, **request)
    return toy.finish(runs, **on(card, runs[0]) if card else {})[0]


def assert_replay_trains_as_eager(root, method, card, **request):
    eager, Recording.replays = train(root, "eager", method, **request), 0
    graphed = train(root, "graphed", method, card, **request)
    assert Recording.replays >= (2 if graphed.start else 4)
    assert graphed.folder.read_record().environment["cuda_graphs"] == "yes"
    assert outcome(graphed) == outcome(eager), "the replay trained otherwise"


@pytest.mark.parametrize("method", sorted({*METHODS.bundled} - {"tent"}))
def test_replay_trains_as_eager_does_bit_for_bit(root, method):
    backbone = "pointnet" if method in ("source-only", "pointdan-released") else SHALLOW
    assert_replay_trains_as_eager(root, method, StandIn(), backbone=backbone)


@pytest.mark.parametrize("method", ["pointdan", "defrec-pcm"])
def test_replay_with_dgcnn_and_drawn_subsets(root, method):
    assert_replay_trains_as_eager(root, method, StandIn(), protocol="aligned")


def test_replay_follows_the_pseudo_labels_of_self_training(root):
    overrides = OVERRIDES | {"self_training": "top", "epochs": 1, "round_epochs": 7}
    request = {"overrides": overrides, "backbone": SHALLOW}
    assert_replay_trains_as_eager(root, "source-only", StandIn(), **request)


@pytest.mark.parametrize("left_out", ["_fused_adam_", "track_statistics"])
def test_that_test_fails_for_a_replay_that_leaves_out_an_update(root, left_out):
    with pytest.raises(AssertionError, match="the replay trained otherwise"):
        assert_replay_trains_as_eager(root, "source-only", StandIn(left_out=(left_out,)))


@pytest.mark.parametrize(
    ("left_out", "what"), [("_fused_adam_", "weights"), ("track_statistics", "buffers")]
)
def test_the_self_check_catches_such_a_replay(left_out, what):
    workload = Workload.usual("source-only", "pointnet", points=32, batch_size=4)
    assert compare_replay(workload, StandIn()).fault is None
    with pytest.raises(Mismatch, match=what):
        compare_replay(workload, StandIn(left_out=(left_out,)))


@pytest.mark.parametrize("method", ["adda", "pointdan-glap", "pointdan-released", "recommended"])
def test_the_self_check_passes_methods_with_stages_and_kept_gradients(method):
    backbone = "pointnet" if method == "pointdan-released" else SHALLOW
    workload = Workload.usual(method, backbone, points=32, batch_size=4)
    assert compare_replay(workload, StandIn()).seconds > 0


@pytest.mark.gpu
@pytest.mark.parametrize(("method", "backbone"), chosen_steps())
def test_a_real_graph_changes_the_weights_as_eager_steps_do(real_card, method, backbone):
    workload = Workload.usual(method, backbone, points=256, batch_size=16)
    assert compare_replay(workload, real_card).fault is None


def test_a_graphed_run_resumes_eagerly_and_the_reverse(root, monkeypatch):
    request = {"overrides": OVERRIDES | {"epochs": 3}, "backbone": SHALLOW}
    runs = toy.plan_runs(root, root / "stopped", "dann", **request)
    stop_after_one_epoch(runs, monkeypatch, **on(StandIn(), runs[0]))
    stop_after_one_epoch(runs, monkeypatch)
    resumed = toy.finish(runs, **on(StandIn(), runs[0]))[0]
    assert outcome(resumed) == outcome(train(root, "straight", "dann", StandIn(), **request))


@pytest.mark.parametrize(
    ("methods", "backbones"),
    [(sorted({*METHODS.bundled} - {"tent"}), [SHALLOW]), (["source-only"], BACKBONES.bundled)],
    ids=["methods", "backbones"],
)
def test_no_bundled_step_has_a_tensor_on_the_host(methods, backbones):
    """On the stand-in the host is the device, so this takes meta tensors."""
    counts = pytest.importorskip("benchmarks.counts")
    for method, backbone in chosen_steps(methods, backbones):
        with counts.steps_on_meta(Workload.usual(method, backbone, points=32)) as steps:
            for step in steps:
                with Trace(torch.device("meta"), step.sampler.generators) as trace:
                    step()
                assert trace.obstacle is None, (method, backbone)
    with Trace(torch.device("meta"), []) as trace:
        torch.empty(3, device="meta") * torch.rand(())
    assert "not on the device" in trace.obstacle


PLUG_IN = """
import itertools, random
import numpy as np, torch, torch.nn.functional as F
from pointda10.methods import descend
from pointda10.methods.source_only import SourceOnly

CALLS = [0]
helpers = type(random)('helpers')

def count():
    CALLS[0] += 1
    return CALLS[0]

class Mine(SourceOnly):
    def __init__(self, setup, options):
        super().__init__(setup, options)
        random.seed(0), np.random.seed(0)
        CALLS[0] = helpers.calls = self.seen = 0
        self.rng, self.ticks = np.random.default_rng(0), itertools.count()
        self.own, self.weight, self.mean = torch.Generator(), 1.0, torch.ones(())

    {more}

    def step(self, batch):
        loss = F.cross_entropy(self(batch.source), batch.labels)
        {step}
        descend(self.optimiser, self.weight * loss)
        return {{"class": loss}}
"""
EACH_EPOCH = "def train(self, mode=True): {}; return super().train(mode)"


@pytest.mark.parametrize(
    ("step", "more", "cause"),
    [
        ("loss = loss / loss.item()", "", ".item()"),
        ("loss = loss + batch.source[batch.labels > 0].sum()", "", "reads a value"),
        ("self.seen += 1; loss = loss * (self.seen < 7)", "", "self.seen"),
        ("loss = loss * (count() < 7)", "", "`CALLS` in count"),
        ("helpers.calls += 1; loss = loss * (helpers.calls < 7)", "", "`calls` in Mine.step"),
        ("loss = loss * all(count() < 7 for _ in [0])", "", "`CALLS` in count"),
        ("loss = loss * (next(self.ticks) < 7)", "", "self.ticks"),
        ("loss = loss * (random.random() > 0.1)", "", "`random`"),
        ("loss = loss * np.random.beta(1, 1)", "", "`numpy.random`"),
        ("loss = loss * (self.rng.random() > 0.1)", "", "self.rng"),
        ("loss = loss * torch.rand((), generator=self.own)", "", "generator of its own"),
        ("self.mean = 0.9 * self.mean + loss.detach(); loss = loss / self.mean", "", "self.mean"),
        ("", EACH_EPOCH.format("self.weight += 1"), "self.weight"),
        (
            "loss = loss * self.mean",
            EACH_EPOCH.format("self.mean = torch.tensor(3.0)"),
            "self.mean",
        ),
        (
            "",
            "def set_rates(self, t): super().set_rates(t); self.weight = 1 + (t > 0.9)",
            "set_rates",
        ),
        ("loss = loss * torch.tensor(2.0)", "", "step to step"),
    ],
)
def test_a_step_that_needs_its_python_runs_eagerly_and_says_so_once(
    root, caplog, step, more, cause
):
    (root / "mine.py").write_text(PLUG_IN.format(step=step, more=more))
    (root / "small.py").write_text(SMALL_BACKBONE)
    method, request = f"{root}/mine.py:Mine", {"backbone": f"{root}/small.py:Small"}
    eager = train(root, "eager", method, **request)
    with caplog.at_level(logging.WARNING, "pointda10"):
        graphed = train(root, "graphed", method, StandIn(), **request)
    assert outcome(graphed) == outcome(eager)
    (message,) = caplog.messages
    assert "without CUDA graphs" in message
    assert cause in message
    assert graphed.folder.read_record().environment["cuda_graphs"].endswith("no")


def test_an_ordinary_plug_in_is_replayed(root):
    (root / "mine.py").write_text(
        PLUG_IN.format(step="self.mean.lerp_(loss.detach(), 0.1)", more="")
    )
    assert_replay_trains_as_eager(root, f"{root}/mine.py:Mine", StandIn())

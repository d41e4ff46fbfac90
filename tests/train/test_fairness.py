"""What a leaderboard rests on is enforced by training itself."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import pointda10
from pointda10 import PointDAError
from pointda10.results.leaderboard import leaderboard
from pointda10.testing import check_method, toy
from pointda10.train.assemble import method_of
from pointda10.train.seeding import CPU
from tests.plain import checksums
from tests.shallow import SHALLOW
from tests.train.test_runs import outcome, stop_after_one_epoch

PLUGIN = """
import torch
import torch.nn.functional as F
from pointda10.methods import Stage, descend
from pointda10.methods.source_only import SourceOnly

BANK = []

class Mine(SourceOnly):
    uses_target = True

    def __init__(self, setup, options):
        super().__init__(setup, options)
        {init}

    def step(self, batch):
        {step}
        return super().step(batch)

    def stages(self):
        return [Stage("train", self.setup.epochs, self.step, begin=self.begin)]

    def begin(self, clouds):
        {begin}

    def predict(self, points):
        {predict}
        return self(points)
"""
ONE_EPOCH = toy.TINY | {"epochs": 1}


@pytest.fixture
def root(tmp_path):
    return toy.make_root(tmp_path / "root", train=12, test=9)


@pytest.fixture
def plugin(root, tmp_path):
    def planned(out="runs", **lines):
        parts = dict.fromkeys(("init", "step", "begin", "predict"), "pass") | lines
        (tmp_path / "mine.py").write_text(PLUGIN.format(**parts))
        reference = f"{tmp_path}/mine.py:Mine"
        request = {"backbone": SHALLOW, "overrides": {"points": 48}}
        return toy.plan_runs(root, tmp_path / out, reference, **request)

    return planned


def write_own(root, name, train, seed, classes=toy.CLASSES, sort=False):
    splits = {}
    for key, items in (("train", train), ("test", 9)):
        split = toy.make_split(key, items, seed + items)
        split = replace(split, label=np.arange(items) % len(classes))
        splits[key] = replace(split, label=np.sort(split.label)) if sort else split
    toy.write(root, name, splits, classes, origin="own")
    return splits


@pytest.mark.parametrize(("target", "steps"), [("scannet", 8 // 4), ("small", 30 // 4)])
def test_every_method_takes_the_same_steps_and_the_tables_say_so(tmp_path, target, steps):
    root = toy.make_root(tmp_path, train=8)
    toy.write(root, "modelnet", {"train": toy.make_split("train", 30, 1)})
    write_own(root, "small", 3, 50)
    methods = ("source-only", "pcm", "adda", "mmd", "pointdan-glap")
    request = {"target": target, "protocol": "paper", "backbone": SHALLOW}
    runs = toy.finish(toy.plan_runs(root, root / "runs", *methods, **request))
    for run in runs:
        assert [epoch.steps for epoch in run.folder.read_log()[:2]] == [steps, steps]
    results = leaderboard(root / "runs").results.query("headline").set_index("method")
    assert set(results["steps"] - results["extra_steps"]) == {2 * steps}
    assert results["extra_steps"].astype(bool).tolist() == list(results.index == "pointdan-glap")
    for suffix in ("md", "tex"):
        text = (root / f"runs/leaderboard.{suffix}").read_text()
        assert f"Steps of every method: {2 * steps} on" in text
        assert "Extra steps of pointdan-glap: +1 (+1 epochs)" in text


def test_the_order_of_target_items_says_nothing_of_their_labels(root):
    write_own(root, "sorted", 300, 50, sort=True)
    (run,) = toy.plan_runs(root, root / "runs", "mmd", target="sorted")
    for items in (run.items.target(), run.items.probe()):
        assert abs(np.corrcoef(items.labels(), range(len(items)))[0, 1]) < 0.2


def test_predicting_by_position_scores_chance(root, plugin):
    test = toy.make_split("test", 300, 5)
    test = replace(test, label=np.sort(test.label))
    toy.write(root, "scannet", {"train": toy.make_split("train", 8, 6), "test": test})
    cheat = "return F.one_hot(torch.arange(len(points)) // 100, 3).float()"
    (run,) = toy.finish(plugin(predict=cheat))
    assert leaderboard(run.out).results["accuracy"].max() < 45


@pytest.mark.parametrize(
    "lines",
    [
        {"predict": "logits = self(points); points.zero_(); return logits"},
        {"begin": "clouds.mul_(3)"},
        {"predict": "BANK.append(points)", "step": "assert not BANK"},
        {"predict": "self.seen = points", "step": "assert not hasattr(self, 'seen')"},
        {"predict": "torch.rand(5)"},
        {"predict": "self.backbone.wide.norm.num_batches_tracked += 1"},
        {"predict": "self.optimiser.state.clear()"},
    ],
)
def test_scoring_changes_neither_training_nor_data(plugin, lines):
    expected = outcome(toy.finish(plugin("before"))[0])
    assert outcome(toy.finish(plugin(**lines))[0]) == expected
    assert outcome(toy.finish(plugin("after"))[0]) == expected


@pytest.mark.parametrize(
    "predict",
    [
        "self.train()(points.repeat(2, 1, 1)); self.eval()",
        "self.backbone.train()",
        "return self(points) - self(points).mean(0)",
        "with torch.enable_grad(): descend(self.optimiser, self(points).logsumexp(1).mean())",
    ],
)
def test_a_predict_that_adapts_gets_no_score(plugin, predict):
    with pytest.raises(AssertionError, match="judge each cloud alone"):
        toy.finish(plugin(predict=predict))


def test_a_predict_may_vote_at_random(plugin):
    (run,) = toy.finish(plugin(predict="points = self.setup.turn(points)"))
    assert run.folder.finished


GROUPS = "[{'params': self.backbone.parameters(), 'lr': 1e-5}, {'params': self.head.parameters()}]"


@pytest.mark.parametrize(
    ("optimiser", "rates"),
    [
        (f"self.adam({GROUPS})", [1e-5, 1e-4]),
        (f"self.schedule(torch.optim.SGD({GROUPS}, lr=0.1))", [1e-5, 0.1]),
        (f"self.schedule(torch.optim.SGD({GROUPS}, lr=0.1), lambda time: 0.2)", [2e-5, 0.2]),
        (f"torch.optim.SGD({GROUPS}, lr=0.1, momentum=0.9)", [1e-5, 0.1]),
    ],
)
def test_groups_keep_their_rates_and_optimisers_are_found(plugin, monkeypatch, optimiser, rates):
    lines = {"init": f"self.optimiser = {optimiser}"}
    lines["step"] = f"assert [round(g['lr'], 9) for g in self.optimiser.param_groups] == {rates}"
    stop_after_one_epoch(resumed := plugin("resumed", **lines), monkeypatch)
    assert outcome(toy.finish(resumed)[0]) == outcome(toy.finish(plugin(**lines))[0])


def test_the_schedule_scales_each_group(root, plugin):
    (run,) = plugin(init=f"self.optimiser = torch.optim.SGD({GROUPS}, lr=0.1)")
    protocol = run.settings.protocol.model_copy(update={"schedule": "cosine"})
    method = method_of(run.settings.model_copy(update={"protocol": protocol}), run.code, 1)
    method.set_rates(1)
    assert [group["lr"] for group in method.optimiser.param_groups] == pytest.approx([5e-6, 0.05])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"begin": "self.optimiser = torch.optim.SGD(self.parameters())"}, "no checkpoint"),
        ({"init": "self.s = torch.optim.lr_scheduler.StepLR(self.optimiser, 1)"}, "scheduler"),
    ],
)
def test_an_optimiser_that_the_loop_cannot_keep_is_refused(plugin, lines, message):
    with pytest.raises(AssertionError, match=message):
        toy.finish(plugin(**lines))


def test_state_in_plain_attributes_is_resumed_and_saved(plugin, monkeypatch, root):
    lines = {
        "init": "self.seen, self.shift = 0, None",
        "step": "self.seen += 1; self.shift = self.seen * batch.target.mean((0, 1))",
        "predict": "points = points + self.shift",
    }
    stop_after_one_epoch(resumed := plugin("resumed", **lines), monkeypatch)
    assert outcome(toy.finish(resumed)[0]) == outcome(toy.finish(plugin(**lines))[0])
    assert pointda10.load_run(resumed[0].folder.path, trust_code=True).network.seen == 6


def test_a_users_source_is_split_within_each_class(root):
    classes = list("abcdefghij")
    for seed, name in enumerate(("one", "two")):
        write_own(root, name, 100, 50 + seed * 7, classes)
    options = {"source": "one", "target": "two", "protocol": "aligned"}
    (run,) = toy.plan_runs(root, root / "runs", "mmd", **options)
    assert np.bincount(run.items.validation()[0].labels()).tolist() == [2] * 10
    assert np.bincount(run.items.sources()[0].labels()).tolist() == [8] * 10
    assert len({*run.items.target().labels()}) == 10


def test_a_class_with_no_source_item_is_refused(root):
    train = toy.make_split("train", 12, 50)
    toy.write(root, "two", {"train": replace(train, label=train.label % 2)}, origin="own")
    with pytest.raises(PointDAError, match=r"no item to train on of: pole.*--classes ball,plate"):
        toy.plan_runs(root, root / "runs", "mmd", source="two")


@pytest.mark.parametrize("moved", [False, True])
def test_test_clouds_in_the_source_are_refused_and_named(root, run_cli, moved):
    source, test = write_own(root, "one", 12, 50)["train"], toy.make_split("test", 6, 99)
    test.data[4], test.scale[4] = source.data[7, ::-1], source.scale[7] * (1 + moved)
    test.centre[4] = source.centre[7]
    toy.write(root, "two", {"test": test}, origin="own")
    with pytest.raises(PointDAError, match=r"1 clouds of .*two/test.h5.*\n  test4 = train7"):
        pointda10.bench("source-only", root, source="one", target="two", **toy.TINY)
    assert not (root / "runs").exists()
    assert "split of one too: 1\n    train7 = test4" in run_cli("info", "--root", root)


def test_a_row_with_failed_runs_has_no_rank_in_any_format(root, tmp_path, train_here):
    unlucky = "if torch.initial_seed() % 4 and batch.time == 0: return {'class': batch.time / 0}"
    lines = {"init": "pass", "begin": "pass", "predict": "pass", "step": unlucky}
    (tmp_path / "mine.py").write_text(PLUGIN.format(**lines))
    methods = ["source-only", f"{tmp_path}/mine.py:Mine"]
    pair = {"source": "modelnet", "target": "scannet"}
    with pytest.raises(pointda10.RunsFailed) as caught:
        pointda10.bench(methods, root, backbone=SHALLOW, seeds=4, **pair, **ONE_EPOCH)
    board, failed = caught.value.leaderboard, len(caught.value.causes)
    row = board.table.set_index("method").loc["Mine"]
    assert 0 < failed < 4
    assert (row["failed"], row["modelnet->scannet_n"]) == (failed, 4 - failed)
    assert board.table.dropna(subset="rank")["method"].tolist() == ["source-only"]
    assert board.results.query("failed")["accuracy"].isna().tolist() == [True] * failed
    pointda10.report(root / "runs")
    for name in ("leaderboard.md", "leaderboard.tex", "report.html"):
        assert f"Mine ({failed} failed)" in (root / "runs" / name).read_text()


def test_the_callers_process_is_left_as_it_was(root, plugin, monkeypatch):
    def forbidden(*_):
        raise SystemError("the caller's process was changed")

    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    monkeypatch.setattr(torch.cuda, "manual_seed_all", forbidden)
    monkeypatch.setattr("pointda10.train.execution.keep_freed_memory", forbidden)
    (run,) = toy.finish(plugin())
    before = state()
    toy.plan_runs(root, run.out, "all")
    pointda10.load_run(run.folder.path, trust_code=True)
    check_method("source-only")
    assert state() == before


def test_several_sources_of_different_sizes_train_together(root):
    toy.write(root, "shapenet", {"train": toy.make_split("train", 8, 70, points=32)})
    options = {"source": "shapenet+modelnet", "protocol": "aligned", "backbone": "pointnet"}
    (run,) = toy.finish(toy.plan_runs(root, root / "runs", "dann", **options))
    assert run.items.training_data(True, CPU).labels[1].tolist() == [0] * 10 + [1] * 8
    assert "modelnet+shapenet->scannet_mean" in leaderboard(run.out).table


def test_a_methods_own_learning_rate_and_rule_keep_it_in_the_table(root):
    overrides = {"pcm.learning_rate": 0.01, "pcm.selection": "last"}
    options = {"protocol": "aligned", "backbone": "pointnet"}
    toy.finish(
        toy.plan_runs(root, root / "runs", "source-only", "pcm", overrides=overrides, **options)
    )
    (whole,) = toy.plan_runs(
        root, root / "b", "pcm", overrides={"learning_rate": 0.01, "selection": "last"}, **options
    )
    (own,) = toy.plan_runs(root, root / "runs", "pcm", overrides=overrides, **options)
    assert checksums(toy.weights(own)) == checksums(toy.weights(toy.finish([whole])[0]))
    (table,) = leaderboard(root / "runs").standings.headline
    assert {table.rule, *(one.selection for one in table.comparison.entries)} == {
        "source-val",
        "last",
    }
    assert "is selected by its own rule, last" in (root / "runs/leaderboard.md").read_text()

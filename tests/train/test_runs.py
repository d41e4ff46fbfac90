import csv
import json

import numpy as np
import pytest

from pointda10.methods.registry import METHODS
from pointda10.results.leaderboard import leaderboard
from pointda10.runs.folder import EpochLog
from pointda10.runs.metrics import Scores
from pointda10.runs.selection import select_epoch
from pointda10.testing import toy
from pointda10.train.assemble import method_of
from pointda10.train.checkpoint import Checkpoint
from pointda10.train.clouds import load_clouds
from pointda10.train.execution import Execution
from pointda10.train.job import run_job
from tests.plain import checksums
from tests.shallow import SHALLOW


@pytest.fixture
def root(tmp_path):
    return toy.make_root(tmp_path / "root", train=20, test=9)


def outcome(run):
    log = [epoch.model_dump(exclude={"seconds"}) for epoch in run.folder.read_log()]
    return log, checksums(toy.weights(run)), run.folder.read_evaluations().predictions.tolist()


def test_a_finished_folder_holds_the_chosen_weights_and_their_answers(root):
    overrides = {"epochs": 4}
    request = {"protocol": "aligned", "backbone": "pointnet", "overrides": overrides}
    (run,) = toy.finish(toy.plan_runs(root, root / "runs", "source-only", **request))
    assert {path.name for path in run.folder.path.glob("[!.]*")} == {
        "settings.json",
        "metrics.jsonl",
        "weights.pt",
        "features.npz",
        "evaluations.npz",
        "predictions.csv",
        "result.json",
    }
    result = json.loads((run.folder.path / "result.json").read_text())
    scores = [epoch.source_val for epoch in run.folder.read_log()]
    assert result["epoch"] == 1 + np.argmax(scores) < 4

    method = method_of(run.settings, run.code, 0)
    method.load_state_dict(toy.weights(run))
    test = run.items.test()
    clouds = load_clouds(test, run.settings.protocol).fixed()
    answers = method.infer(method.predict, clouds).argmax(1).numpy()
    with (run.folder.path / "predictions.csv").open() as file:
        rows = [(row["id"], row["prediction"]) for row in csv.DictReader(file)]
    assert rows == [(f"test{i}", toy.CLASSES[answer]) for i, answer in enumerate(answers)]
    assert result["n_test"] == 9
    assert result["accuracy"] == pytest.approx(100 * np.mean(answers == test.labels()))
    features = method.infer(method.embed, clouds).half()
    np.testing.assert_array_equal(run.folder.read_features().target, features)


def test_training_learns_the_toy_classes(tmp_path):
    root = toy.make_root(tmp_path, train=60, test=30)
    overrides = {"epochs": 8, "batch_size": 12, "turn_axis": "z", "learning_rate": 1e-3}
    (run,) = toy.finish(toy.plan_runs(root, root / "runs", "source-only", overrides=overrides))
    evaluations = run.folder.read_evaluations()
    assert Scores.of(evaluations.predictions[-1], evaluations.labels, 3).accuracy > 80


def test_a_shared_training_gives_what_each_run_gives_alone(root):
    request = {"source": ["modelnet", "shapenet"], "target": ["modelnet", "scannet"]}
    plans = [
        toy.plan_runs(root, root / out, "source-only", "supervised", **request) for out in "ab"
    ]
    toy.finish(plans[0])
    for together, alone in zip(*plans, strict=True):
        assert outcome(together) == outcome(toy.finish([alone])[0])


def stop_after_one_epoch(runs, monkeypatch, **execution):
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run_job(runs, Execution(checkpoint_seconds=0, **execution))


@pytest.mark.parametrize("protocol", ["paper", "aligned"])
def test_a_run_stopped_after_every_epoch_ends_bit_for_bit_the_same(root, monkeypatch, protocol):
    overrides = {"epochs": 3, "self_training": "top", "round_epochs": 2}
    request = {"protocol": protocol, "backbone": "pointnet", "overrides": overrides}
    straight, stopped = (toy.plan_runs(root, root / out, "adda", **request) for out in "ab")
    for _ in range(5):
        stop_after_one_epoch(stopped, monkeypatch)
    log, *_ = expected = outcome(toy.finish(straight)[0])
    assert [epoch["stage"] for epoch in log] == ["source"] * 2 + ["adapt"] + ["self-training"] * 2
    assert outcome(toy.finish(stopped)[0]) == expected


def test_a_target_asked_for_after_an_interruption_gets_every_epoch(root, monkeypatch):
    stop_after_one_epoch(toy.plan_runs(root, root / "a", "source-only"), monkeypatch)
    resumed, fresh = (toy.plan_runs(root, root / out, "source-only", target=[]) for out in "ab")
    assert list(map(outcome, toy.finish(resumed))) == list(map(outcome, toy.finish(fresh)))


def test_a_damaged_checkpoint_is_named_and_kept(root, monkeypatch):
    (run,) = runs = toy.plan_runs(root, root / "runs", "source-only")
    stop_after_one_epoch(runs, monkeypatch)
    run.folder.checkpoint.write_bytes(run.folder.checkpoint.read_bytes()[:1000])
    with pytest.raises(AssertionError, match=r"checkpoint.pt cannot be read"):
        toy.finish(runs)
    assert run.folder.checkpoint.exists()


def test_rules_choose_the_first_best_epoch_of_the_last_stage():
    rows = [("source", 99, 2.0), ("adapt", 50, 0.1), ("adapt", 70, 0.3), ("adapt", 70, 0.2)]
    log = [
        EpochLog(epoch=i, stage=stage, steps=1, seconds=1, losses={}, source_val=v, information=h)
        for i, (stage, v, h) in enumerate(rows, 1)
    ]
    assert [select_epoch(rule, log) for rule in ("last", "source-val", "information")] == [4, 3, 3]
    assert select_epoch("source-val", [log[0].model_copy(update={"source_val": None})]) is None


def test_every_method_runs_on_all_six_pairs(tmp_path):
    root = toy.make_root(tmp_path, train=4, test=3)
    request = {"source": [], "target": [], "backbone": SHALLOW, "overrides": {"epochs": 1}}
    runs = toy.plan_runs(root, root / "runs", "all", **request)
    results = leaderboard(toy.finish(runs)[0].out).results
    headline = results[results["selection"] == "last"]
    assert set(headline.groupby("method").size()) == {6}
    assert set(headline["method"]) == set(METHODS.names())
    assert set(headline["n_test"]) == {3}

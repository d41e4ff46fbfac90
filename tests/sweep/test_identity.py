"""A run's identity covers all that decides its result, and its record repeats it."""

import shlex
import shutil
from dataclasses import replace

import pytest
import torch

import pointda10
from pointda10 import PointDAError
from pointda10.results.leaderboard import leaderboard
from pointda10.runs import code
from pointda10.testing import toy
from tests.plain import checksums

MINE = """
import torch
from pointda10.methods.source_only import SourceOnly
import helper
from tools.scale import SCALE

class Mine(SourceOnly):
    name = "mine"

    class Options(SourceOnly.Options):
        weight_decay: float = 0.5
        widths: tuple[int, ...] = (1, 2)
        note: str | None = "x"

    def step(self, batch):
        from lazy import SHIFT
        return super().step(batch._replace(source=batch.source * helper.GAIN * SCALE + SHIFT))

class Namesake(Mine):
    name = "mine"

class Loaded(SourceOnly):
    def __init__(self, setup, options):
        super().__init__(setup, options)
        self.backbone.first.linear.weight.data.copy_(torch.load(helper.WEIGHTS))
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "a project; with 'quotes'"
    (folder / "tools").mkdir(parents=True)
    (folder / "mine.py").write_text(MINE)
    (folder / "helper.py").write_text(f"GAIN = 1\nWEIGHTS = {str(tmp_path / 'w.pt')!r}\n")
    (folder / "lazy.py").write_text("SHIFT = 0")
    (folder / "tools/scale.py").write_text("SCALE = 1")
    toy.make_root(folder / "data")
    return folder


def planned(project, *methods, **options):
    methods = [f"{project}/mine.py:{name}" if name[0].isupper() else name for name in methods]
    return toy.plan_runs(project / "data", project / "data/runs", *methods, **options)


@pytest.mark.parametrize(
    ("file", "text"), [("helper", "GAIN = 2"), ("lazy", "SHIFT = 1"), ("tools/scale", "SCALE = 2")]
)
def test_an_edited_helper_trains_anew_and_the_old_run_still_loads(project, file, text):
    (first,) = toy.finish(planned(project, "Mine"))
    (project / f"{file}.py").write_text(text)
    (second,) = toy.finish(planned(project, "Mine"))
    assert checksums(toy.weights(first)) != checksums(toy.weights(second))
    with pytest.raises(PointDAError, match=f"{file}.py is not the file"):
        pointda10.load_run(first.folder.path, method=f"{project}/mine.py:Mine")
    assert pointda10.load_run(first.folder.path, trust_code=True).settings == first.settings


def test_a_module_of_the_users_elsewhere_counts_too(project, tmp_path, monkeypatch):
    (tmp_path / "lab_helper.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    (project / "helper.py").write_text("from lab_helper import GAIN")
    before = planned(project, "Mine")
    (tmp_path / "lab_helper.py").write_text("GAIN = 22")
    assert planned(project, "Mine")[0].key != before[0].key
    with pytest.raises(AssertionError, match=r"lab_helper\.py has changed"):
        toy.finish(before)


def test_a_library_is_not_the_users_code_wherever_it_is_installed(project, tmp_path, monkeypatch):
    (tmp_path / "lab_library-1.dist-info").mkdir()
    (tmp_path / "lab_library-1.dist-info/RECORD").write_text("lab_library.py,,\n")
    for name in ("lab_library", "lab_script"):
        (tmp_path / f"{name}.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    (project / "helper.py").write_text("import lab_script\nfrom lab_library import GAIN")
    (run,) = planned(project, "Mine")
    assert [module.name for module in run.code["method"].installed] == ["lab_script"]


def test_other_initial_weights_are_another_run(project, tmp_path):
    runs = []
    for _ in range(2):
        torch.save(torch.randn(64, 3), tmp_path / "w.pt")
        runs += planned(project, "Loaded")
    assert runs[0].key != runs[1].key == planned(project, "Loaded")[0].key
    with pytest.raises(AssertionError, match="initial weights have changed"):
        toy.finish(runs[:1])


@pytest.mark.parametrize("change", [{"hash": "edited"}, {"revision": 2}])
@pytest.mark.parametrize("module", ["methods.losses", "models.pointnet", "train.loop"])
def test_changed_bundled_code_is_never_averaged_with_the_old(project, monkeypatch, module, change):
    toy.finish(planned(project, "mmd"))
    name = f"pointda10.{module}"
    monkeypatch.setitem(code._pins(), name, code._pins()[name] | change)
    assert not planned(project, "mmd")[0].folder.finished
    toy.finish(planned(project, "mmd", first_seed=1))
    assert leaderboard(project / "data/runs").table["modelnet->scannet_n"].max() == 1


@pytest.mark.parametrize("change", [{"hash": "edited"}, {"revision": 99}])
def test_a_change_to_self_training_moves_only_the_runs_that_use_it(project, monkeypatch, change):
    def plan(policy, seed=0):
        return planned(project, "mmd", overrides={"self_training": policy}, first_seed=seed)

    toy.finish([*plan("none"), *plan("top")])
    name = "pointda10.methods.self_training"
    monkeypatch.setitem(code._pins(), name, code._pins()[name] | change)
    assert plan("none")[0].folder.finished
    assert not plan("top")[0].folder.finished
    toy.finish(plan("none", 1))
    (changed,) = toy.finish(plan("top", 1))
    assert pointda10.load_run(changed.folder.path, device="cpu").classes
    assert sorted(leaderboard(changed.out).table["modelnet->scannet_n"].dropna()) == [1, 1, 2]


def test_a_changed_default_is_another_run_and_another_row(project):
    (run,) = planned(project, "mmd")
    changes = {"options": run.settings.options | {"mmd_weight": 2.0}, "seed": 1}
    toy.finish([run, replace(run, settings=run.settings.model_copy(update=changes))])
    assert leaderboard(run.out).table["method"].str.startswith("mmd@").sum() == 2


def test_namesakes_are_separate_rows_and_copies_are_one(project):
    shutil.copy(project / "mine.py", project / "copy.py")
    runs = planned(project, "Mine", "Namesake", f"{project}/copy.py:Mine")
    assert len(toy.finish(runs)) == 2
    assert leaderboard(runs[0].out).table["method"].str.startswith("mine@").sum() == 2


def test_backbones_that_share_a_class_name_are_separate_rows(project):
    for slope in (1, 2):
        source = f"from tests.sweep import plugins\nclass Net(plugins.Small): slope = 0.{slope}"
        (project / f"net{slope}.py").write_text(source)
        toy.finish(planned(project, "source-only", backbone=f"{project}/net{slope}.py:Net"))
    assert leaderboard(project / "data/runs").table["method"].str.contains("@").sum() == 2


def test_the_recorded_command_repeats_the_run_also_after_a_move(
    project, tmp_path, run_cli, train_here
):
    classes = ["desk, office", 'a "b"', "pole"]
    for seed, name in enumerate(("one", "two")):
        splits = {key: toy.make_split(key, 12, seed + len(key) * 9) for key in ("train", "test")}
        toy.write(project / "data", name, splits, classes)
    overrides = {"mine.weight_decay": 0.1, "mine.learning_rate": 0.01, "widths": "3,4,5"}
    overrides |= {"note": None, "weight_decay": 1e-7, "self_training": "top"}
    (run,) = planned(project, "Mine", source="one", target="two", overrides=overrides, first_seed=4)
    assert run.settings.options["widths"] == [3, 4, 5]
    expected = checksums(toy.weights(toy.finish([run], threads=1)[0]))

    def check(name, *words):
        run_cli(*words, "--out", tmp_path / name)
        assert checksums(toy.weights(replace(run, out=tmp_path / name))) == expected

    (project / "helper.py").write_text("GAIN = 5")
    check("a", *shlex.split(run.folder.read_record().command)[1:])
    runs = project.rename(tmp_path / "moved") / "data/runs"
    check("b", *shlex.split(leaderboard(runs).results["command"][0])[1:])
    check("c", "bench", "--config", runs / run.key)

"""The manual's examples, run page by page on tiny synthetic data.

Protocols are shrunk, and a sweep trains only its first run, in this process. A command that needs
a real host, a cluster or a window is parsed but not run, and so is `demo`, which has its own test.
"""

import re
import shlex
import shutil
import zipfile
from functools import partial, wraps
from pathlib import Path

import h5py
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import pointda10
from pointda10._utils import workers
from pointda10.cli.app import app
from pointda10.datasets.synthetic import write_raw
from pointda10.methods.registry import METHODS
from pointda10.sweep import plan
from pointda10.sweep.experiment import Experiment
from pointda10.testing import toy
from tests.datasets import standins

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PARSED_ONLY = re.compile(r"^(demo|view|import-release --root)|--accept-terms|--slurm")
# Names in the manual that stand for a reader's own.
STAND_INS = {"/data": "new", "chair_0890": "chair_0001", "$layer": "1"}
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 {}\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n"


def examples(page):
    return re.findall(
        r"^```(sh|python|toml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["pointda10"]:
            yield words[1:]


@pytest.fixture(scope="module")
def tiny_sweeps():
    load, every_run = plan.load_protocol, plan.plan

    def shrunk(*arguments):
        return load(*arguments).model_copy(update=toy.TINY | {"epochs": 1})

    def train_here(runs, slots, workers):
        toy.finish(runs)
        return {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "load_protocol", shrunk)
        patch.setattr(plan, "plan", wraps(every_run)(lambda *given: every_run(*given)[:1]))
        patch.setattr("pointda10.sweep.local.sweep", train_here)
        patch.setattr(workers.Workers, "start_ahead", lambda workers, count: None)
        yield


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_sweeps):
    """Every file that the examples mention."""
    folder = tmp_path_factory.mktemp("workspace")
    raw = write_raw(tmp_path_factory.mktemp("raw"), train=4, test=3)
    root = folder / "data"
    pointda10.build(root, **raw, points=1024, synthetic=True, workers=1)
    pair = {"source": "modelnet", "target": "scannet", "seeds": 1}
    pointda10.bench("pointdan", root, **pair)
    (run,) = (root / "runs").rglob("seed0")
    for name in ("RUN", "runs-a", "runs-b"):
        (folder / name).symlink_to(run if name == "RUN" else root / "runs")
    shutil.copy(run / "predictions.csv", folder)
    shutil.copy(raw["modelnet"], folder)

    (folder / "chair.obj").write_text(TETRAHEDRON.format(1))
    with zipfile.ZipFile(folder / "furniture.zip", "w") as archive:
        for number in range(10):
            archive.writestr(f"{'ab'[number % 2]}/{number}.obj", TETRAHEDRON.format(number + 1))
        archive.extractall(folder / "scans")
    shutil.copy(folder / "furniture.zip", folder / "more.zip")
    shutil.copytree(folder / "scans", folder / "models")
    (folder / "sensor").mkdir()
    for number in range(4):
        np.save(folder / f"sensor/{number}.npy", np.random.default_rng(number).random((99, 3)))
    (folder / "labels.csv").write_text("id,class\n0,a\n")
    rng = np.random.default_rng(0)
    header = "ply\nformat ascii 1.0\nelement vertex 99\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header"
    np.savetxt(folder / "my-scan.ply", rng.random((99, 3)), header=header, comments="")
    for name in ("train.h5", "test.h5"):
        with h5py.File(folder / name, "w") as file:
            file.update(data=rng.random((4, 64, 3)), label=[0, 1, 0, 1])
    return folder


def fewer(of, options):
    return of(options | {"seeds": 1, "limit": 4}).model_copy(update={"search": None})


def set_up(page, root, monkeypatch):
    """What only one page needs."""
    if page.name == "release.md":
        pointda10.export("exported", root)
        shutil.make_archive("PointDA_data", "zip", "exported")
        for domain in ("modelnet", "shapenet", "scannet"):
            shutil.rmtree(Path(root, domain))
        pointda10.add("office", root, train="furniture.zip", up="z", workers=1)
    if page.name == "papers.md":
        shutil.copytree("RUN", "OTHER-RUN")
        monkeypatch.setattr(plan, "plan", plan.plan.__wrapped__)
        monkeypatch.setattr(Experiment, "of", partial(fewer, Experiment.of))
    if page.name == "benchmarks.md":
        standins.write_sim_to_real(Path("zips"), standins.sim_to_real_files())
        for folder in ("cad/train", "lidar/train", "lidar/test"):
            for number in range(40):
                path = Path("orchard", folder, ("apple", "leaf")[number % 2], f"{number}.npy")
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(path, np.random.default_rng([number, len(folder)]).random((32, 3)))
    if page.name == "predict.md":
        Path("predictions.csv").unlink()
        Path("my_method.py").write_text(
            "from pointda10.methods.pcm import PCM\nclass MyMethod(PCM): pass\n"
        )
        pointda10.bench("my_method.py:MyMethod", root, source="modelnet", out="MINE")


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace, tmp_path / "here", symlinks=True, ignore=lambda *_: ["runs"])
    monkeypatch.chdir(tmp_path / "here")
    shutil.copytree(workspace / "data/runs", "data/runs", copy_function=shutil.copyfile)
    monkeypatch.setenv("POINTDA10_ROOT", "data")
    set_up(page, "data", monkeypatch)
    names = {}
    for language, block in examples(page):
        if file := re.match(r"# (\w+\.(?:py|toml))\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        for words in commands(block) if language == "sh" else ():
            run(words)


def run(words):
    for name, stand_in in STAND_INS.items():
        words = [
            stand_in if word == name else word.replace(f"={name}", f"={stand_in}") for word in words
        ]
    if PARSED_ONLY.search(" ".join(words)):
        typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
        return
    if "--epochs" in words:
        words[words.index("--epochs") + 1] = "2"
    if "my_method.py:MyMethod" in words:
        words = ["MINE" if word == "RUN" else word for word in words]
    if words[0] == "build":  # the synthetic ModelNet is far smaller than the real one
        words = [*words, "--partial"]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, f"{words}: {result.output}"


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CONTRIBUTING.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_method_and_option_is_in_the_manual():
    page = (REPOSITORY / "docs/methods.md").read_text()
    for name in METHODS.bundled:
        for word in (name, *METHODS.find(name).cls.Options.model_fields):
            assert f"`{word}`" in page


def test_the_demo_ends_by_naming_its_leaderboard_and_report(tmp_path, monkeypatch, tiny_sweeps):
    from pointda10.commands import demo

    monkeypatch.setattr(demo, "write_raw", partial(write_raw, train=3, test=3))
    monkeypatch.chdir(tmp_path)
    output = CliRunner().invoke(app, ["demo"], catch_exceptions=False).stdout
    assert "SYNTHETIC" in output
    for label in ("Leaderboard", "Report"):
        path = Path(re.search(f"^{label}: (.*)", output, re.MULTILINE)[1])
        assert "synthetic" in path.read_text()
    with pytest.raises(pointda10.PointDAError, match="No data root is known"):
        pointda10.info()

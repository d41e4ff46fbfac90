import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pointda10.models.ops.memory import keep_freed_memory
from tests.datasets.servers import write_sources

# Tests run side by side, and OpenMP threads that share a core wait on each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
keep_freed_memory()  # as the processes that train do
# Triton reads this when a kernel is defined, so one process cannot both interpret and compile.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings(tmp_path_factory):
    """Covers fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("POINTDA10_ROOT", raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_remembered_root(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("POINTDA10_REAL_DATA"):
        pytest.skip("POINTDA10_REAL_DATA does not name a folder of real samples")
    return Path(os.environ["POINTDA10_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def cli():
    """Run the program as a user does, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "pointda10", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(params=["kernels", "portable", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each path through the operators: the CPU's kernels, and portable torch on either device."""
    import torch

    from pointda10.models.ops.dispatch import Policy, using

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    with using(Policy(cpu_kernels=request.param == "kernels")):
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def offline_sources(tmp_path_factory):
    """A manifest whose every address is a loopback port that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield write_sources(tmp_path_factory.mktemp("offline") / "sources.toml", url, url)


@pytest.fixture(autouse=True)
def _no_real_hosts(offline_sources, tmp_path, monkeypatch):
    monkeypatch.setenv("POINTDA10_SOURCES", str(offline_sources))
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def train_here(monkeypatch):
    """Have `bench` train in this process, which saves starting one."""
    from pointda10.train.job import run_job
    from pointda10.train.run import trainings

    def sweep(runs, slots, workers):
        how = replace(slots[0], own_process=False)
        causes = [(group, run_job(group, how)) for group in trainings(runs)]
        return {run.key: cause for group, cause in causes if cause for run in group}

    monkeypatch.setattr("pointda10.sweep.local.sweep", sweep)
    monkeypatch.setattr("pointda10._utils.workers.Workers.start_ahead", lambda *_: None)


@pytest.fixture
def run_cli():
    """Run a command in this process. Bad input raises PointDAError."""
    from typer.testing import CliRunner

    from pointda10.cli.app import app

    def run(*words):
        result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run

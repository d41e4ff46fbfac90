"""Sweeps on a real two-node Slurm, which `cluster.sh` starts."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from pointda10.runs.folder import find_runs
from pointda10.sweep.cluster import Slurm
from tests.sweep.commands import TROUBLED, Command, arguments, contents, until

CLIENTS = ("sacctmgr", "sbatch", "scancel", "scontrol", "squeue", "srun")
LIMITS = ("scontrol", "show", "assoc_mgr", "users=root", "flags=assoc")
ON_SLURM = ["--slurm", "--slurm-cpus", 1, "--slurm-memory", "1G", "--slurm-partition", "main"]


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    """A folder of Slurm's commands, each of which runs in the cluster's network namespace."""
    pytest.importorskip("submitit")
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    for program in (
        "slurmctld",
        "slurmd",
        "slurmdbd",
        "mariadbd",
        "my_print_defaults",
        "ip",
        "nsenter",
        "unshare",
        *CLIENTS,
    ):
        if not shutil.which(program, path=path):
            pytest.skip(f"no {program}: install the packages that cluster.sh names")
    if subprocess.run(["unshare", "--net", "--pid", "--mount-proc", "--fork", "true"]).returncode:
        pytest.skip("making namespaces needs root")
    script = [Path(__file__).with_name("cluster.sh"), "sh", "-c", "echo $SLURM_CONF; cat"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as live:
        configuration = live.stdout.readline().strip()
        assert configuration, "Slurm did not start"
        folder = tmp_path_factory.mktemp("clients")
        enter = ["env", f"PATH={path}", f"SLURM_CONF={configuration}"]
        enter += ["nsenter", f"--target={live.pid}", "--net", "--uts"]
        for name in CLIENTS:
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(enter)} {name} "$@"\n')
            (folder / name).chmod(0o755)
        yield folder


@pytest.fixture
def slurm(clients, monkeypatch):
    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")

    def run(*words):
        return subprocess.check_output(words, text=True).split()

    yield run
    run("scancel", "--clusters=here,there", "--user=root")
    # A job that is still ending would count against the next test's limits.
    until(lambda: not any(run("squeue", "-h", "-M", name) for name in ("here", "there")))


def test_a_sweep_with_a_job_killed_and_one_requeued_matches_the_local_one(
    root, tmp_path, trouble, slurm
):
    def words(out):
        return arguments(root, out, TROUBLED, "source-only", targets=("scannet", "shapenet"))

    Command(words(tmp_path / "local")).wait()
    trouble.write_text("hang")
    first = Command([*words(out := tmp_path / "on slurm"), *ON_SLURM])
    until(lambda: len([*tmp_path.glob("hanging-*")]) == 2)
    assert sorted(slurm("squeue", "-h", "--states=R", "--format=%N")) == ["node1", "node2"]
    killed, requeued = slurm("squeue", "-h", "--states=R", "--format=%i")
    before = {run: run.read_log() for run in find_runs(out)}
    first.kill(signal.SIGINT)
    assert f"To stop them: scancel {killed.partition('_')[0]}\n" in first.wait(status=130)

    slurm("scancel", "--signal=USR2", requeued)  # as before its time limit, with nobody watching
    until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", requeued))
    second = Command([*words(out), *ON_SLURM])
    second.read_until("Trainings already in the queue: 3.")
    slurm("scancel", "--signal=KILL", killed)
    second.read_until(f"Job {killed}, for Troubled")
    trouble.unlink()
    output = second.wait()
    assert output.count("Submitted") == output.count("Submitted jobs: 1,") == 1
    assert contents(out) == contents(tmp_path / "local")
    assert [len(log) for log in before.values()] == [2, 2]
    for run, log in before.items():
        assert run.read_log()[:2] == log  # with the times that they took, so not trained again


def test_neither_a_failed_run_nor_a_silent_squeue_brings_a_second_job(
    root, tmp_path, trouble, slurm, monkeypatch
):
    (tmp_path / "squeue").write_text('#!/bin/sh\nrm "$0"; echo timed out >&2; exit 1\n')  # once
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = arguments(root, tmp_path / "out", TROUBLED)
    trouble.write_text("bug")
    Command(words).wait(status=1)
    trouble.write_text("nan")
    output = Command([*words, *ON_SLURM]).wait(status=1)
    assert "failed. The domain loss was not finite" in output
    assert "a slip" not in output
    assert "squeue failed: timed out. Asking again." in output
    assert output.count("Submitted") == 1


def test_two_commands_share_one_job_and_give_up_when_it_keeps_crashing(root, tmp_path, slurm):
    broken = ["--slurm-set", "export=ALL,PYTHONHOME=/nowhere"]
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")  # jobs wait
    commands = [Command([*arguments(root, tmp_path, "mmd"), *ON_SLURM, *broken]) for _ in "ab"]
    for command in commands:
        command.read_until("Submitted|already in the queue")
    assert len(slurm("squeue", "-h", "--states=PD", "--format=%i")) == 1
    slurm("scontrol", "update", "PartitionName=main", "State=UP")
    output = "".join(command.wait(status=1) for command in commands)
    logs = [*tmp_path.glob("slurm/*/*_log.out")]
    assert output.count("failed. 3 Slurm jobs in a row ended before a new checkpoint") == 2
    assert any(f"Read {log}" in output for log in logs)
    assert 3 <= output.count("Submitted jobs: 1,") == len(logs) <= 5


@pytest.fixture
def limit(slurm):
    """Sets how many jobs the user may have in the queue."""

    def set_to(jobs):
        slurm("sacctmgr", "--immediate", "modify", "user", "root", "set", f"MaxSubmitJobs={jobs}")
        if jobs >= 0:  # the controller hears of it a moment later
            until(lambda: f"MaxSubmitJobs={jobs}(" in " ".join(slurm(*LIMITS)))

    yield set_to
    set_to(-1)


def test_a_sweep_larger_than_the_submit_limit_finishes_with_each_trained_once(
    root, tmp_path, slurm, limit
):
    limit(2)
    other = slurm("sbatch", "--hold", "--array=0-1", "--wrap=true")[-1]
    command = Command([*arguments(root, tmp_path, "source-only", seeds=4), *ON_SLURM])
    command.read_until(r"for now \(AssocMaxSubmitJobLimit\). Trainings left to submit: 4.")
    slurm("scancel", other)
    output = command.wait()
    assert "sbatch: error" not in output
    assert [run.finished for run in find_runs(tmp_path)] == [True] * 4
    logs = [log.read_text() for log in tmp_path.glob("slurm/*/*_log.out")]
    started = re.findall("^Training .*", "".join(logs), re.MULTILINE)
    assert len(logs) == len(started) == len(set(started)) == 4
    assert len([*tmp_path.glob("slurm/*/runs.txt")]) == output.count("Submitted jobs")


def test_a_limit_that_a_site_words_in_its_own_way_is_waited_for(root, tmp_path, slurm, monkeypatch):
    """This site takes no arrays, and one job at a time."""
    (tmp_path / "sbatch").write_text(
        '#!/bin/sh\nif grep -q -e --array "$1" || [ -n "$(squeue -h)" ]; then\n'
        f'echo One at a time; exit 1; fi\nexec {shutil.which("sbatch")} "$@"\n'
    )
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = [*arguments(root, tmp_path / "out", "mmd", seeds=2), *ON_SLURM, "--slurm-set", "hold"]
    for _ in ("the first command", "one that resumes"):
        command = Command(words)
        command.read_until(r"for now \(One at a time\). Trainings left to submit: 1.")
        command.kill(signal.SIGINT)
        command.wait(status=130)


def test_a_submit_limit_that_no_waiting_would_lift_is_reported(root, tmp_path, limit):
    limit(0)
    output = Command([*arguments(root, tmp_path, "mmd"), *ON_SLURM]).wait(status=1)
    assert "Slurm refused the jobs: sbatch: error: AssocMaxSubmitJobLimit" in output
    assert "--slurm-set account=NAME" in output


@pytest.mark.parametrize(("at_once", "queued"), [(256, 3), (2, 2)])
def test_the_queue_is_filled_to_the_lower_of_the_limit_and_at_once(
    root, tmp_path, slurm, limit, monkeypatch, at_once, queued
):
    spy = f'#!/bin/sh\ntouch "{tmp_path}/looked again"\nexec {shutil.which("squeue")} "$@"\n'
    (tmp_path / "squeue").write_text(spy)
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    limit(3)
    held = ["--slurm-set", "hold", "--slurm-at-once", at_once]
    command = Command([*arguments(root, tmp_path, "mmd", seeds=5), *ON_SLURM, *held])
    command.read_until("Submitted jobs: 2")
    until((tmp_path / "looked again").exists)
    command.kill(signal.SIGINT)
    output = command.wait(status=130)
    found = slurm("squeue", "-h", "--array", "--format=%i")
    slurm(*re.search("To stop them: (.*)", output)[1].split())
    assert len(found) == queued
    assert f"Trainings not yet submitted: {5 - queued}." in output
    assert not slurm("squeue", "-h")


@pytest.mark.parametrize("by", ["SLURM_CLUSTERS", "--slurm-set"])
def test_jobs_on_another_cluster_are_found_there(root, tmp_path, slurm, monkeypatch, by):
    words = [*arguments(root, tmp_path, "mmd"), *ON_SLURM]
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_CLUSTERS", "there" if by == "SLURM_CLUSTERS" else "here")
        option = ["--slurm-set", "clusters=there"] if by == "--slurm-set" else []
        first = Command([*words, "--slurm-set", "hold", *option])
    first.read_until("Submitted")
    first.kill(signal.SIGINT)
    output = first.wait(status=130)
    assert not slurm("squeue", "-h")
    job = slurm("squeue", "-h", "--clusters=there", "--format=%i")[-1]
    assert f"To stop them: scancel --clusters=there {job}\n" in output

    second = Command(words)  # which is not told where the job went
    second.read_until("already in the queue|Submitted")
    slurm("scontrol", "--clusters=there", "release", job)
    assert "Submitted" not in second.wait()
    assert [run.finished for run in find_runs(tmp_path)] == [True]


def test_a_request_that_slurm_refuses_is_explained(root, tmp_path, slurm):
    words = [*arguments(root, tmp_path, "mmd", device="cuda"), *ON_SLURM]
    output = Command(words).wait(status=1)
    assert "Slurm refused the jobs: sbatch: error: Invalid generic resource" in output
    for remedy in ("--device cpu", "--slurm-gpu none", "--slurm-memory none"):
        assert remedy in output


def test_memory_and_gres_can_be_left_out(root, tmp_path, slurm):
    """This cluster refuses any --gres. Its nodes have no GPU, so the job is only held."""
    without = ["--slurm-gpu", "none", "--slurm-memory", "none", "--slurm-set", "hold"]
    command = Command([*arguments(root, tmp_path, "mmd", device="cuda"), *ON_SLURM[:3], *without])
    command.read_until("Submitted")
    command.kill(signal.SIGINT)
    command.wait(status=130)
    (script,) = tmp_path.glob("slurm/*/*_submission.sh")
    assert not re.search("--mem|--gres", script.read_text())


def test_options_for_sbatch():
    assert Slurm(gpu="a100", sbatch={"--mail_type": "END", "exclusive": ""}).options(True) == {
        "time": "4:00:00",
        "cpus-per-task": "4",
        "mem": "16G",
        "gres": "gpu:a100:1",
        "requeue": True,
        "mail-type": "END",
        "exclusive": True,
    }
    options = Slurm(sbatch={"mem-per-cpu": "2G", "gpus": "1"}).options(True)
    assert not {"mem", "gres"} & options.keys()

"""`bench`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from pointda10.cli.options import Benchmark, Root, key_values, names
from pointda10.errors import PointDAError

if TYPE_CHECKING:
    from pointda10.sweep.estimate import Estimate

commands = typer.Typer()


def _of_protocol(what: str) -> Any:
    return Option(help=f"{what}. Default: the protocol's.")


def _of_job(metavar: str, what: str) -> Any:
    return Option(metavar=metavar, help=f"With --slurm: {what}")


@commands.command()
def bench(
    context: typer.Context,
    method: Annotated[
        list[str] | None,
        Option(help="A name such as source-only or pointdan, `all`, or FILE.py:CLASS. Repeatable."),
    ] = None,
    root: Root = None,
    config: Annotated[
        str | None,
        Option(
            metavar="FILE|NAME|RUN",
            help="An experiment, or a run to repeat. Its code is executed.",
        ),
    ] = None,
    benchmark: Benchmark = None,
    all_pairs: Annotated[
        bool, Option("--all-pairs", help="Every ordered pair of the root's domains.")
    ] = False,
    source: Annotated[
        list[str] | None, Option(help="A labelled domain, or A+B for several at once. Repeatable.")
    ] = None,
    target: Annotated[list[str] | None, Option(help="A domain to score on. Repeatable.")] = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Train for each target on all the other domains.")
    ] = False,
    protocol: Annotated[
        str | None,
        Option(help="A name. Default: the benchmark's first, or aligned for your own data."),
    ] = None,
    backbone: Annotated[
        str | None, _of_protocol("A name such as pointnet, or FILE.py:CLASS")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="A file of initial weights for the backbone.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds to run.")] = 3,
    first_seed: Annotated[int, Option(min=0, help="The first of them.")] = 0,
    epochs: Annotated[int | None, _of_protocol("Epochs to train")] = None,
    points: Annotated[int | None, _of_protocol("Points in each cloud")] = None,
    batch_size: Annotated[int | None, _of_protocol("Clouds from each domain in a step")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="Use only these classes.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="[METHOD.]KEY=VALUE",
            help="An option of a method or of `backbone`, or a field of the protocol. Repeatable.",
        ),
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A row for each combination. Repeatable.")
    ] = None,
    search: Annotated[
        int | None,
        Option(metavar="N", help="Give each method N trials, and choose without labels."),
    ] = None,
    search_rule: Annotated[
        str | None, Option(help="source-val, iwv, bnm, snd or information.")
    ] = None,
    debug: Annotated[
        bool, Option("--debug", help="Train in this process, so that breakpoint() works.")
    ] = False,
    limit: Annotated[int | None, Option(metavar="N", help="Use N items of each split.")] = None,
    precision: Annotated[
        str, Option(help="Of the layers' products on a GPU: tf32 or float32.")
    ] = "tf32",
    device: Annotated[
        str | None, Option(help="cpu, cuda, or a list like cuda:0,cuda:2. Default: every GPU.")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="Trainings at a time on each device.")] = 1,
    threads: Annotated[
        int | None,
        Option(min=1, help="CPU threads of a training. Default: its share of the cores."),
    ] = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Submit each training as a Slurm job, and watch them.")
    ] = False,
    slurm_partition: Annotated[str | None, _of_job("NAME", "the partition.")] = None,
    slurm_time: Annotated[
        str | None, _of_job("H:MM:SS", "a job's limit. Default: 4:00:00.")
    ] = None,
    slurm_gpu: Annotated[
        str | None, _of_job("TYPE", "a job's GPU type, or none for no --gres.")
    ] = None,
    slurm_cpus: Annotated[int | None, _of_job("N", "a job's CPUs. Default: 4.")] = None,
    slurm_memory: Annotated[
        str | None, _of_job("SIZE", "a job's memory, or none for no --mem. Default: 16G.")
    ] = None,
    slurm_at_once: Annotated[int | None, _of_job("N", "jobs at a time. Default: 256.")] = None,
    slurm_set: Annotated[
        list[str] | None, _of_job("KEY[=VALUE]", "any other option of sbatch. Repeatable.")
    ] = None,
    cuda_graphs: Annotated[
        bool, Option(help="On a GPU, replay each step that allows it as a CUDA graph.")
    ] = True,
    portable: Annotated[
        bool, Option("--portable", help="Use torch's operators alone: no kernels, no graphs.")
    ] = False,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also log each run for TensorBoard.")
    ] = False,
    checkpoint_seconds: Annotated[
        float, Option(min=0, help="Save at the first epoch's end after this long.")
    ] = 30,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs with a measured estimate of their time.")
    ] = False,
    out: Annotated[Path | None, Option(help="The run folder. Default: ROOT/runs.")] = None,
) -> None:
    """Train and score methods. Running it again resumes."""
    if (all_pairs and (source or target)) or not (
        all_pairs or source or target or benchmark or config or leave_one_out
    ):
        raise PointDAError("Choose the pairs with either --all-pairs, or --source and --target.")
    for setting in overrides or ():
        if "=" not in setting:
            raise PointDAError(f"--set {setting} gives no value. Write it as {setting}=VALUE.")
    typed = {  # only these, so that a --config fills in the others
        key: value
        for key, value in context.params.items()
        if getattr(context.get_parameter_source(key), "name", "") == "COMMANDLINE"
    }
    of_job = {key[6:]: typed.pop(key) for key in [*typed] if key.startswith("slurm_")}
    if of_job and not slurm:
        raise PointDAError("The --slurm-* options need --slurm. Add it, or leave them out.")
    if "set" in of_job:
        of_job["sbatch"] = key_values("--slurm-set", of_job.pop("set"))
    from pointda10.cli.tables import print_leaderboard
    from pointda10.commands.bench import RunsFailed
    from pointda10.commands.bench import bench as run
    from pointda10.sweep.cluster import Slurm

    typed.pop("all_pairs", None)
    typed |= {
        "method": [one.strip() for text in method or () for one in _split_methods(text)] or None,
        "classes": names(classes),
        "overrides": key_values("--set", overrides),
        "grid": {key: _split_values(text) for key, text in key_values("--grid", grid).items()}
        or None,
        "slurm": Slurm(**of_job) if slurm else None,
    }
    try:
        outcome = run(**typed)
    except RunsFailed as error:
        if error.leaderboard is not None:
            print_leaderboard(error.leaderboard)
        raise
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes.", err=True)
        raise
    from pointda10.sweep.estimate import Estimate

    if isinstance(outcome, Estimate):
        _print_estimate(outcome)
    else:
        print_leaderboard(outcome)


def _split_methods(text: str) -> list[str]:
    return [text] if ".py:" in text else text.split(",")


def _split_values(text: str) -> list[str]:
    """At commas outside brackets, so that a value may be a list."""
    return [value.strip() for value in re.split(r",(?![^\[]*\])", text) if value.strip()]


def _print_estimate(estimate: "Estimate") -> None:
    from pointda10._utils.tables import frame_text
    from pointda10.sweep.monitor import clock

    runs = estimate.runs
    times = [clock(seconds) if seconds else "" for seconds in runs["seconds"]]
    typer.echo(frame_text(runs.drop(columns="seconds").assign(time=times)))
    typer.echo(
        f"About {clock(estimate.seconds)}, training {estimate.at_once} at a time. "
        f"Steps were timed here, on {estimate.hardware}."
        if estimate.seconds
        else "Nothing is left to train."
    )

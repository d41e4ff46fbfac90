"""One worker's task: finish the runs that share a training, whatever state they are in."""

import traceback
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from filelock import FileLock, Timeout

from pointda10.errors import PointDAError
from pointda10.files import write_text
from pointda10.models.ops.memory import keep_freed_memory
from pointda10.models.ops.moments import tensor_cores
from pointda10.train.checkpoint import Checkpoint, History
from pointda10.train.plan import Run
from pointda10.train.trainer import Execution, Trainer

OUT_OF_MEMORY = "Try fewer --jobs, a smaller --batch-size or fewer --points."


def run_job(runs: Sequence[Run], execution: Execution, *, wait: bool = True) -> bool:
    """Leave each run finished, or with its failure written down.

    Without `wait`, do nothing and return False if another process is working on any of them.
    """
    with ExitStack() as locks:
        try:
            for run in sorted(runs, key=lambda run: run.key):  # one order, so never a deadlock
                run.folder.path.mkdir(parents=True, exist_ok=True)
                locks.enter_context(FileLock(run.folder.path / ".lock", timeout=-1 if wait else 0))
        except Timeout:
            return False
        try:
            while pending := [run for run in runs if not run.folder.finished]:
                _train_some(pending, execution)
        except Exception as error:
            record_failure(runs, _explain(error))
        for run in runs:
            run.folder.drop_spent_checkpoint()
    return True


def record_failure(runs: Sequence[Run], message: str) -> None:
    for run in runs:
        if not run.folder.finished:
            run.folder.path.mkdir(parents=True, exist_ok=True)
            write_text(run.folder.failure, message + "\n")


def _train_some(pending: list[Run], execution: Execution) -> None:
    """Go on from a checkpoint, for the runs that it has followed, or else start afresh for all."""
    threads = execution.threads or torch.get_num_threads()
    checkpoint = Checkpoint({run.key: History() for run in pending}, threads)
    if lead := next((run for run in pending if run.folder.checkpoint.exists()), None):
        lead.folder.read_record()  # refuses a newer format
        checkpoint = Checkpoint.load(lead.folder)
        others = [run for run in pending if run is not lead and run.key in checkpoint.histories]
        pending = [lead, *others]
        checkpoint.histories = {run.key: checkpoint.histories[run.key] for run in pending}
    for run in pending:
        run.folder.failure.unlink(missing_ok=True)
    keep_freed_memory()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(checkpoint.threads if execution.device == "cpu" else threads)
        stack.enter_context(tensor_cores(pending[0].settings.precision == "tf32"))
        if execution.device != "cpu":
            stack.enter_context(torch.cuda.device(execution.device))
        Trainer(pending, checkpoint, execution).run()


def _explain(error: Exception) -> str:
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    if exhausted or "can't allocate memory" in str(error):
        return f"Out of memory. {OUT_OF_MEMORY}"
    if isinstance(error, PointDAError | OSError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()  # most likely in a method's own code

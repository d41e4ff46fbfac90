"""Many trainings on this machine, each in a process of its own."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

import loky
import torch

from pointda10.progress import log
from pointda10.train.job import OUT_OF_MEMORY, record_failure, run_job
from pointda10.train.monitor import monitoring
from pointda10.train.plan import Run, trainings
from pointda10.train.trainer import Execution


@dataclass(frozen=True)
class _Job:
    runs: list[Run]
    wait: bool = False  # for another command that holds it


class _Slot:
    """A worker process. If the system kills it, only its own job fails."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.pool: loky.ProcessPoolExecutor | None = None

    def start(self, job: _Job) -> Future[bool]:
        if self.pool is None:
            threads = {"OMP_NUM_THREADS": str(self.execution.threads)}
            self.pool = loky.ProcessPoolExecutor(
                1, initializer=_follow_parent, initargs=(os.getpid(),), env=threads
            )
        return self.pool.submit(run_job, job.runs, self.execution, wait=job.wait)

    def stop(self) -> None:
        if self.pool is not None:
            self.pool.shutdown(kill_workers=True)
            self.pool = None


def threads_for(slots: int) -> int:
    return max(1, min(torch.get_num_threads(), loky.cpu_count()) // slots)


def sweep(runs: Sequence[Run], devices: Sequence[str], jobs: int, execution: Execution) -> None:
    """Finish or fail every run, with `jobs` trainings at a time on each device."""
    queue = deque(_Job(group) for group in trainings(runs))
    threads = execution.threads or threads_for(len(devices) * jobs)
    slots = [_Slot(replace(execution, device=name, threads=threads)) for name in [*devices] * jobs]
    running: dict[Future[bool], tuple[_Slot, _Job]] = {}
    try:
        with monitoring(runs) as refresh:
            while queue or running:
                busy = [slot for slot, _ in running.values()]
                for slot in [slot for slot in slots if slot not in busy][: len(queue)]:
                    job = queue.popleft()
                    running[slot.start(job)] = slot, job
                refresh([job.runs[0] for _, job in running.values()])
                done, _ = wait(running, timeout=1, return_when=FIRST_COMPLETED)
                for future in done:
                    slot, job = running.pop(future)
                    if isinstance(future.exception(), loky.BrokenProcessPool):
                        killed = f"Its process was killed, perhaps for memory. {OUT_OF_MEMORY}"
                        record_failure(job.runs, killed)
                    elif not future.result():
                        log.info("Another command is training %s.", job.runs[0].title)
                        queue.append(replace(job, wait=True))
                    if any(run.folder.failure.exists() for run in job.runs):
                        slot.stop()  # a failure can leave a GPU's context unusable
            refresh([])
    finally:
        for slot in slots:
            slot.stop()


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never train on for hours after it has been killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

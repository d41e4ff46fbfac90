"""A sweep's progress, read from its run folders, so that it is the same wherever they train."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import TaskID

from pointda10.progress import log, progress_bars
from pointda10.train.plan import Run, trainings


@contextmanager
def monitoring(runs: Sequence[Run]) -> Iterator[Callable[[Sequence[Run]], None]]:
    """Yield a function to call now and then, with a run for each training under way."""
    groups = {group[0].key: group for group in trainings(runs)}
    epochs = {key: group[0].folder.epochs_logged() for key, group in groups.items()}
    with progress_bars() as bars:
        total = sum(group[0].epochs for group in groups.values())
        overall = bars.add_task("All epochs", total=total, completed=sum(epochs.values()))
        shown: dict[str, TaskID] = {}
        watched: set[str] = set()
        ended = 0

        def refresh(active: Sequence[Run]) -> None:
            nonlocal ended
            keys = {run.key for run in active}
            for key in set(shown) - keys:
                bars.remove_task(shown.pop(key))
            for run in active:
                epochs[run.key] = run.folder.epochs_logged()
                if run.key not in shown:
                    done = epochs[run.key]
                    shown[run.key] = bars.add_task(run.title, total=run.epochs, completed=done)
                bars.update(shown[run.key], completed=epochs[run.key])
            watched.update(keys)
            for key in sorted(watched - keys):
                watched.remove(key)
                for run in groups[key]:
                    if run.folder.finished or run.folder.failure.exists():
                        ended, epochs[key] = ended + 1, run.epochs
                        state = "finished" if run.folder.finished else "failed"
                        log.info("[%d/%d] %s: %s", ended, len(runs), run.title, state)
            bars.update(overall, completed=sum(epochs.values()))

        yield refresh

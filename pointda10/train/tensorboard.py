"""A run's log, again for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pointda10.train.folder import EpochLog, RunFolder


@contextmanager
def tensorboard_log(folder: RunFolder, first_epoch: int) -> Iterator[Callable[[EpochLog], None]]:
    from torch.utils.tensorboard import SummaryWriter

    # Epochs logged after the last checkpoint are trained again, and so are purged.
    with SummaryWriter(str(folder.path / "tensorboard"), purge_step=first_epoch) as writer:

        def write(epoch: EpochLog) -> None:
            scalars = {f"loss/{name}": value for name, value in epoch.losses.items()}
            scalars |= epoch.model_dump(include={"source_val", "information"}, exclude_none=True)
            for name, value in scalars.items():
                writer.add_scalar(name, value, epoch.epoch)
            writer.flush()

        yield write

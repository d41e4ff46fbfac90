"""The hardware at hand."""

import platform

import loky
import torch

from pointda10.errors import PointDAError


def find_devices(asked: str | None) -> list[str]:
    """The devices in a list such as "cuda:0,cuda:2". By default every GPU, or else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if asked is None:
        return gpus or ["cpu"]
    known = {"cpu": ["cpu"], **{gpu: [gpu] for gpu in gpus}, **({"cuda": gpus} if gpus else {})}
    names = [name.strip().lower() for name in asked.split(",")]
    if missing := [name for name in names if name not in known]:
        raise PointDAError(
            f"torch {torch.__version__} sees no device {missing[0]!r} here. "
            f"Choose from: {', '.join(known)}."
        )
    return list(dict.fromkeys(device for name in names for device in known[name]))


def threads_for(trainings: int) -> int:
    """An equal share of the cores that this process may use."""
    return max(1, min(torch.get_num_threads(), loky.cpu_count()) // trainings)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)

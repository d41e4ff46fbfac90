"""Add a user's own domain to a root."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from pointda10.data import store
from pointda10.data.arrays import read_stack
from pointda10.data.naming import Provenance
from pointda10.errors import PointDAError
from pointda10.roots import PathLike, resolve_root


def add(
    name: str,
    root: PathLike | None = None,
    *,
    train: PathLike | None = None,
    test: PathLike | None = None,
    up: Literal["y", "z"] = "z",
    classes: Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Store the domain `name`, and return its folder."""
    root = resolve_root(root)
    stacks = {}
    for split, path in (("train", train), ("test", test)):
        if path is not None:
            with Path(path).open("rb") as file:
                stacks[split] = read_stack(file, str(path), classes)
    if not stacks:
        raise PointDAError("Nothing to add. Pass --train PATH, --test PATH or both.")
    present = sorted({label for stack in stacks.values() for label in stack.labels})
    rng = np.random.default_rng(seed)
    splits = {}
    for split, stack in stacks.items():
        clouds = np.stack([cloud[rng.permutation(len(cloud))] for cloud in stack.clouds])
        if up == "y":
            clouds = clouds[..., [0, 2, 1]] * [1, -1, 1]
        data, centre, scale = store.normalise(clouds)
        splits[split] = store.Split(
            data=data,
            label=np.array([present.index(label) for label in stack.labels]),
            id=stack.ids or [f"{split}/{row}" for row in range(len(data))],
            centre=centre,
            scale=scale,
            frame=np.tile(np.eye(3), (len(data), 1, 1)),
        )
    with store.writing(root):
        store.write_domain(
            root,
            name,
            splits,
            classes=present,
            provenance=Provenance(origin="own"),
            recipe={"up": up, "seed": seed},
            overwrite=overwrite,
        )
    return root / name

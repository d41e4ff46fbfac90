"""PointDA-10's ten classes: their names in each source, their counts, and their axes."""

import numpy as np

from pointda10 import manifests

_CLASSES = manifests.load("classes")["classes"]
_COUNTS = manifests.load("counts")

CLASSES: tuple[str, ...] = tuple(_CLASSES)

# A frame F turns +Z-up points p into other axes as `p @ F.T`, and back as `q @ F`.
Z_UP = np.eye(3, dtype=np.int8)
Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]], np.int8)
Y_UP_MIRRORED = np.array([[1, 0, 0], [0, 0, 1], [0, 1, 0]], np.int8)


def class_map(source: str) -> dict[str, int]:
    """The label for each name that `modelnet`, `shapenet`, `shapenetsem` or `scannet` uses."""
    return {row[source]: label for label, row in enumerate(_CLASSES.values()) if source in row}


def table1(domain: str) -> dict[str, list[int]]:
    """The paper's count of each class, by split."""
    return _COUNTS["table1"][domain]


def expected_counts(domain: str, scannet_version: str | None = None) -> dict[str, list[int]]:
    """What a complete rebuild should hold: Table 1, except from ScanNet v2."""
    return _COUNTS["scannet_v2"] if scannet_version == "v2" else table1(domain)


def pinned_list_digest(domain: str) -> str:
    return _COUNTS["list_digests"][domain]


def released_frame(domain: str, class_name: str) -> np.ndarray:
    """From the source's own +Z-up shape to the axes that the released archive has it in.

    The authors' script swaps ScanNet's y and z, which mirrors it. Later loaders stand those
    clouds up by a turn, with `Y_UP`, and so keep the mirror image.
    """
    if domain == "scannet":
        return Y_UP_MIRRORED
    return Y_UP if domain == "shapenet" and class_name != "plant" else Z_UP

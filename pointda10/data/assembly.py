"""From a source's jobs to a domain's splits, and the account of what was left out."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pointda10.data.catalogue import CLASSES, released_frame
from pointda10.data.sources.inventory import Inventory, Job, Listed
from pointda10.data.store import SPLITS, Split, normalise
from pointda10.data.workers import Failure, map_items
from pointda10.files import write_text

_SHOWN = 5


def job_keys(jobs: Sequence[Job], recipe: str) -> list[str]:
    texts = (f"{recipe}:{job.fingerprint}".encode(errors="surrogateescape") for job in jobs)
    return [hashlib.sha256(text).hexdigest() for text in texts]


def assemble(
    domain: str, jobs: Mapping[str, Job], points: int, seed: int, workers: int | None, cache: Path
) -> tuple[dict[str, Split], dict[Listed, str]]:
    """The splits that have items, in the jobs' order, and why any job failed."""
    function = partial(_records, points=points, seed=seed)
    results = dict(map_items(function, jobs, description=domain, workers=workers, cache=cache))
    parts: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    failures = {}
    for key, job in jobs.items():
        result = results.pop(key)
        if isinstance(result, Failure):
            failures[job.entry] = result.message
        elif len(result):
            parts[job.entry.split].append(result)
    splits = {split: _joined(domain, parts.pop(split)) for split in SPLITS if parts[split]}
    return splits, failures


def report_missing(root: Path, domain: str, found: Inventory) -> str:
    """List every missing entry in a file, and return a summary of them by class."""
    path = root / f"{domain}-missing.tsv"
    if not found.missing:
        path.unlink(missing_ok=True)
        return ""
    rows = [("id", "split", "class", "cause")]
    rows += [(*entry, " ".join(cause.split())) for entry, cause in found.missing.items()]
    write_text(path, "".join("\t".join(row) + "\n" for row in rows))
    listed = Counter(entry.group for entry in {*found.missing, *(job.entry for job in found.jobs)})
    lost = Counter(entry.group for entry in found.missing)
    by_class = ", ".join(
        f"{group} {'all' if count == listed[group] else f'{count:,} of {listed[group]:,}'}"
        for group, count in sorted(lost.items())
    )
    lines = [f"{domain} lacks listed items: {by_class}."]
    lines += [f"  {item}: {cause}" for item, _, _, cause in rows[1 : 1 + _SHOWN]]
    return "\n".join([*lines, f"  All are listed in {path}."])


def _records(job: Job, points: int, seed: int) -> np.ndarray:
    fields = [("id", "S96"), ("label", "i8"), ("data", "f4", (points, 3))]
    fields += [("centre", "f8", (3,)), ("scale", "f8")]
    clouds = job.clouds(points, seed)
    return np.array([(item, label, *normalise(cloud)) for item, label, cloud in clouds], fields)


def _joined(domain: str, parts: list[np.ndarray]) -> Split:
    columns = {
        name: np.concatenate([part[name] for part in parts])
        for name in ("data", "label", "centre", "scale")
    }
    frames = np.array([released_frame(domain, name) for name in CLASSES])
    ids = [item.decode() for part in parts for item in part["id"]]
    return Split(id=ids, frame=frames[columns["label"]], **columns)

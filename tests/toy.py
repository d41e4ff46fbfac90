"""Tiny stored domains that train in a moment."""

from dataclasses import replace

import numpy as np
import torch

from pointda10.data import store
from pointda10.data.naming import BENCHMARK_DOMAINS, Provenance
from pointda10.train.job import run_job
from pointda10.train.plan import Request, plan, trainings
from pointda10.train.trainer import Execution

CLASSES = ("ball", "plate", "pole")
TINY = {"epochs": 2, "points": 32, "batch_size": 4}
_EXTENTS = np.array([[1, 1, 1], [1, 1, 0.1], [0.1, 0.1, 1]])


def make_split(name, items, seed, points=48):
    rng = np.random.default_rng(seed)
    label = np.arange(items) % len(CLASSES)
    data, centre, scale = store.normalise(
        rng.normal(size=(items, points, 3)) * _EXTENTS[label, None]
    )
    ids = [f"{name}{index}" for index in range(items)]
    return store.Split(data, label, ids, centre, scale, np.tile(np.eye(3), (items, 1, 1)))


def write(root, name, splits, classes=CLASSES):
    with store.writing(root):
        provenance = Provenance(origin="synthetic")
        store.write_domain(
            root, name, splits, classes=classes, provenance=provenance, recipe={}, overwrite=True
        )


def make_root(root, train=10, test=7, shuffled=()):
    """The three benchmark domains. Those in `shuffled` get other labels for the same points."""
    for seed, name in enumerate(BENCHMARK_DOMAINS):
        splits = {
            "train": make_split("train", train, seed),
            "test": make_split("test", test, seed + 10),
        }
        if name in shuffled:
            splits = {key: replace(s, label=np.roll(s.label, 1)) for key, s in splits.items()}
        write(root, name, splits)
    return root


def plan_runs(root, out, *methods, overrides=None, **request):
    """By default one seed of modelnet to scannet."""
    request = {"sources": ["modelnet"], "targets": ["scannet"], "seeds": [0]} | request
    return plan(Request(methods, overrides=TINY | (overrides or {}), **request), root, out)


def finish(runs, **execution):
    """Train in this process, which saves starting one."""
    for group in trainings(runs):
        run_job(group, Execution(**execution))
    for run in runs:
        assert run.folder.finished, run.folder.failure.read_text()
    return runs


def weights(run):
    return torch.load(run.folder.weights, weights_only=True)["weights"]

"""Every registered method keeps the contract, and the checks catch a method that does not."""

import pytest

from pointda10.methods.registry import METHODS
from pointda10.testing import check_method
from tests.shallow import SHALLOW

SMALL_TRANSFORMER = """
from pointda10.models.transformer import Transformer

class Small(Transformer):
    def __init__(self):
        super().__init__(patches=6, neighbours=8, dim=64, depth=2, heads=2)
"""


@pytest.mark.parametrize("method", METHODS.names())
def test_method_keeps_the_contract(method):
    check_method(method, SHALLOW)


@pytest.mark.parametrize(
    ("backbone", "method"),
    [
        ("pointnet", "pointdan-released"),
        ("pointnet", "recommended"),
        ("dgcnn", "pointdan"),
        ("dgcnn", "defrec-pcm"),
        ("dgcnn", "recommended"),
        ("pointnet2", "dann"),
        ("pointnet2", "recommended"),
        ("transformer", "dann"),
        ("transformer", "recommended"),
    ],
)
def test_backbone_keeps_the_contract(tmp_path, backbone, method):
    if backbone == "transformer":  # at its full size, each checkpoint is 350 MB
        (tmp_path / "small.py").write_text(SMALL_TRANSFORMER)
        backbone = f"{tmp_path}/small.py:Small"
    check_method(method, backbone)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("adda", {"self_training": "top"}),
        ("source-only", {"self_training": "self-paced", "learning_rate": 0.01}),
        ("pointdan", {"local_alignment": False, "node_layer": 1, "nodes": 7}),
        ("self-distillation", {"occlude": False, "self_training": "top"}),
    ],
)
def test_options_keep_the_contract(method, overrides):
    check_method(method, SHALLOW, overrides)


FAULTY = """
import itertools, random, torch
import torch.nn.functional as F
from pointda10.methods import descend
from pointda10.methods.source_only import SourceOnly

own = random.Random()

class Faulty(SourceOnly):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.count = itertools.count(1)

    def step(self, batch):
        loss = F.cross_entropy(self(batch.source), batch.labels)
        {step}
        return {{"class": loss}}

    def predict(self, points):
        return {predict}
"""
SOUND = {"step": "descend(self.optimiser, loss)", "predict": "self(points)"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"step": "pass"}, "changed no weight"),
        ({"step": "descend(self.optimiser, next(self.count) * loss)"}, "resumed run"),
        ({"step": "descend(self.optimiser, own.random() * loss)"}, "resumed run"),
        ({"step": "descend(self.optimiser, loss / loss.item())"}, "reads a value"),
        ({"step": "descend(self.optimiser, (loss * torch.ones(2)).sum())"}, "wrong device"),
        ({"step": "descend(self.optimiser, loss * torch.nan)"}, "not finite"),
        ({"predict": "self(points) - self(points).mean(0)"}, "rest of its batch"),
        ({"predict": "self(points)[:, :2]"}, "shape"),
    ],
)
def test_a_faulty_method_is_caught(tmp_path, fault, message):
    (tmp_path / "faulty.py").write_text(FAULTY.format(**SOUND | fault))
    with pytest.raises(AssertionError, match=message):
        check_method(f"{tmp_path}/faulty.py:Faulty", SHALLOW)


def test_a_leak_of_target_labels_would_be_caught(monkeypatch):
    from pointda10.runs.settings import RunSettings

    monkeypatch.setattr(RunSettings, "labelled", property(lambda settings: (settings.target,)))
    with pytest.raises(AssertionError, match="Shuffling the target's labels"):
        check_method("source-only")


def test_a_leak_through_the_order_of_target_items_would_be_caught(monkeypatch):
    from pointda10.data.dataset import Subset

    monkeypatch.setattr(Subset, "shuffled", lambda items: items)
    with pytest.raises(AssertionError, match="labels and order"):
        check_method("mmd")

"""Bundled code is pinned, so that no change to it can be served an older run's score."""

import os
from pathlib import Path

from pointda10 import manifests
from pointda10.methods.registry import BACKBONES, METHODS
from pointda10.runs import code

HEADING = """\
# Bundled code that decides a run's result. Raise a module's revision when its results change, so
# that older runs are kept apart. A module without this hash counts as the user's own code.
# `POINTDA10_UPDATE_GOLDEN=1 pytest tests/test_revisions.py` writes the hashes again.
"""


def test_every_bundled_module_has_its_pinned_hash(monkeypatch):
    pinned = manifests.load("revisions")
    monkeypatch.setattr(code, "_pins", dict)
    parts = [one.find(name).code for one in (METHODS, BACKBONES) for name in one.bundled]
    found = {
        module.name.removeprefix("pointda10."): module.hash[:12]
        for part in (*parts, code.Code.of_training(), code.Code.of_self_training())
        for module in part.installed
    }
    if os.environ.get("POINTDA10_UPDATE_GOLDEN"):
        revisions = {name: pin["revision"] for name, pin in pinned.items()}
        lines = [
            f'"{name}" = {{ revision = {revisions.get(name, 1)}, hash = "{digest}" }}\n'
            for name, digest in sorted(found.items())
        ]
        Path(manifests.__file__).with_name("revisions.toml").write_text(HEADING + "".join(lines))
    assert found == {name: pin["hash"] for name, pin in manifests.load("revisions").items()}

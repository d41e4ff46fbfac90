"""What a run is: the settings that decide its result, and the names derived from them."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from pointda10.data.provenance import Provenance, Traits, dataset_name
from pointda10.data.store import SplitFile
from pointda10.formats.axes import Up
from pointda10.runs.protocols import Protocol

BASELINE = "source-only"
Setting = Literal["standard", "source-free", "test-time"]


class DomainStamp(BaseModel, frozen=True):
    """A stored domain as a run found it."""

    name: str
    provenance: Provenance
    hashes: dict[str, str]  # the content hash of each split that the domain has
    traits: Traits = Traits()
    up: Up | None = None  # as `add` was told it

    @classmethod
    def of(cls, name: str, splits: Mapping[str, SplitFile]) -> "DomainStamp":
        hashes = {split: file.content_hash for split, file in splits.items()}
        first = next(iter(splits.values()))
        return cls(
            name=name,
            provenance=first.provenance,
            hashes=hashes,
            traits=first.traits,
            up=first.recipe.get("up"),
        )

    @classmethod
    def joined(cls, domains: Sequence["DomainStamp"]) -> "DomainStamp":
        """Several sources as the one domain `a+b`. It is a user's own if any of them is."""
        if len(domains) == 1:
            return domains[0]
        origin = min((one.provenance.origin for one in domains), key=lambda name: name != "own")
        tags = sorted({tag for one in domains for tag in one.provenance.tags})
        return cls(
            name="+".join(one.name for one in domains),
            provenance=Provenance(origin=origin, tags=tuple(tags)),
            hashes={"train": "+".join(one.hashes["train"] for one in domains)},
            traits=Traits(
                scanned=all(one.traits.scanned for one in domains),
                upright=all(one.traits.upright for one in domains),
                frame=domains[0].traits.frame,
            ),
        )


class RunSettings(BaseModel, frozen=True):
    """One method on one pair with one seed. This is a run's identity: see docs/formats.md."""

    method: str
    options: dict[str, Any]  # all of the method's options
    changed_options: dict[str, Any]  # what the user has changed of `options` and `own`
    own: dict[str, Any] = {}  # the method's own learning rate, weight decay or selection rule
    uses_target_labels: bool
    backbone: str
    backbone_options: dict[str, Any] = {}
    protocol_name: str
    protocol: Protocol  # as the run's table has it
    overrides: dict[str, Any]  # the fields of `protocol` that differ from the named one
    classes: tuple[str, ...]
    sources: tuple[DomainStamp, ...] = Field(min_length=1)
    target: DomainStamp
    steps_per_epoch: int | None  # None if each method had its own
    pair_defaults: dict[str, Any] = {}
    # These three by part: `method`, `backbone`, `self-training`, or the `training` that all share.
    revisions: dict[str, int] = {}  # of the bundled code, where it is past the first
    code_hashes: dict[str, str] = {}  # of the user's code
    weight_hashes: dict[str, str] = {}  # of initial weights that do not come from the seed
    pretrained_on: tuple[str, ...] = ()  # the datasets that the backbone's weights have seen
    setting: Setting = "standard"
    start: str = ""  # the folder whose run of this seed gives the first weights
    trial: int | None = None  # its number in a search
    searched: dict[str, Any] = {}  # what that trial has drawn of `options` and `own`
    seed: int

    @property
    def source(self) -> DomainStamp:
        return DomainStamp.joined(self.sources)

    @property
    def labelled(self) -> tuple[DomainStamp, ...]:
        """The domains whose labels are trained on."""
        return (self.target,) if self.uses_target_labels else self.sources

    @property
    def own_protocol(self) -> Protocol:
        """The protocol as this method follows it."""
        return self.protocol.model_copy(update=self.own)

    @property
    def method_label(self) -> str:
        return _label(self.method, self.changed_options)

    @property
    def backbone_label(self) -> str:
        return _label(self.backbone, self.backbone_options)

    @property
    def protocol_label(self) -> str:
        """The protocol's plain name only if nothing was overridden."""
        return _label(self.protocol_name, self.overrides)

    @property
    def dataset(self) -> str:
        return dataset_name(one.provenance for one in (*self.sources, self.target))

    @property
    def pair(self) -> str:
        return f"{self.source.name}->{self.target.name}"

    def relative_path(self) -> Path:
        """A readable path. Its digest keeps runs with other settings, data or code apart."""
        # Defaults are left out, so that a field added by a later release moves no run.
        identity = self.model_dump(exclude={"seed"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        names = map(_file_name, [self.protocol_label, self.backbone_label, self.method_label])
        pair = f"{self.source.name}-to-{self.target.name}"[:200]
        return Path(*names, f"{pair}_{digest}", f"seed{self.seed}")


def _label(name: str, changes: Mapping[str, Any]) -> str:
    listed = ",".join(f"{key}={value}" for key, value in sorted(changes.items()))
    return f"{name}[{listed}]" if changes else name


def _file_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9=.-]+", "_", label).strip("_.")[:100] or "unnamed"

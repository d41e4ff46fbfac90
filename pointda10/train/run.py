"""A planned run: its settings, with its code and the places of its data and folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pointda10._utils.files import write_bytes
from pointda10.runs.code import Code
from pointda10.runs.command import command_line, repeating_options
from pointda10.runs.folder import CodeRecord, RunFolder, RunRecord
from pointda10.runs.settings import RunSettings
from pointda10.train.assemble import setup_facts
from pointda10.train.parts import RunItems
from pointda10.train.workload import Workload


@dataclass(frozen=True)
class Run:
    settings: RunSettings
    code: dict[str, Code]  # by part, as in `RunSettings.revisions`
    uses_target: bool
    epochs: int  # of all stages
    root: Path
    out: Path
    start: "Run | None" = None  # whose weights it begins with

    @cached_property
    def key(self) -> str:
        return self.settings.relative_path().as_posix()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / self.key)

    @property
    def items(self) -> RunItems:
        return RunItems(self.root, self.settings)

    @property
    def title(self) -> str:
        return f"{self.settings.method_label} {self.settings.pair} seed {self.settings.seed}"

    def with_seed(self, seed: int) -> "Run":
        settings = self.settings.model_copy(update={"seed": seed})
        return replace(self, settings=settings, start=self.start and self.start.with_seed(seed))

    @property
    def workload(self) -> Workload:
        settings = self.settings
        return Workload(
            method=self.code["method"].reference,
            backbone=self.code["backbone"].reference,
            protocol=settings.protocol,
            options={k: v for k, v in settings.changed_options.items() if k in settings.options},
            backbone_options=settings.backbone_options,
            code=self.code,
            facts=setup_facts(settings, self.uses_target),
        )

    def training(self) -> str:
        """Equal for runs that one training serves."""
        if self.uses_target:
            return self.key
        settings = self.settings
        method = "source-only" if settings.uses_target_labels else settings.method
        apart = {"method", "options", "uses_target_labels", "sources", "target", "pair_defaults"}
        return repr((method, settings.labelled, settings.model_dump(exclude=apart)))

    def write_record(self, environment: Mapping[str, str], execution: Mapping[str, Any]) -> None:
        """Write `settings.json` and the copy of the user's code.

        Given the options of its `execution`, the command repeats a CPU run bit for bit.
        """
        folder, places = self.folder, {"root": str(self.root)}
        for part in ("method", "backbone"):
            code = self.code[part]
            copy = code.local and f"{folder.code(part) / code.local[0].file}:{code.class_name}"
            places[part] = copy or code.reference
        if weights := self.code["backbone"].weights:
            places["weights"] = str(weights)
        options = repeating_options(self.settings, places) | dict(execution)
        records = {
            part: CodeRecord(
                reference=code.reference, files={name: one.hash for name, one in code.files.items()}
            )
            for part, code in self.code.items()
            if code.files
        }
        folder.write_record(
            RunRecord(
                settings=self.settings,
                path=self.key,
                command=command_line(options),
                options=options,
                written_to=str(folder.path),
                environment=dict(environment),
                code=records,
            )
        )
        for part, code in self.code.items():
            for name, module in code.files.items():
                if not (path := folder.code(part) / name).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_bytes(path, module.source)


def trainings(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs, grouped by the training that serves them. Each seed comes whole before the next."""
    groups: dict[str, list[Run]] = {}
    for run in sorted({run.key: run for run in runs}.values(), key=lambda run: run.settings.seed):
        groups.setdefault(run.training(), []).append(run)
    return list(groups.values())

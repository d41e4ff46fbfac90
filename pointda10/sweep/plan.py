"""From an experiment to a list of runs, with every check that can be made beforehand."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointda10._utils.progress import log
from pointda10.errors import PointDAError, unknown
from pointda10.methods.registry import BACKBONES, METHODS
from pointda10.runs.code import Code
from pointda10.runs.protocols import load_protocol
from pointda10.runs.settings import BASELINE, RunSettings
from pointda10.sweep import overrides as overriding
from pointda10.sweep.experiment import Experiment, Row
from pointda10.sweep.pairs import DomainPair, Domains
from pointda10.sweep.rows import MethodRow, find_rows, share_among
from pointda10.train.assemble import backbone_of, method_of, self_trains, weight_hashes
from pointda10.train.backbones import BackboneLacks, options_model
from pointda10.train.run import Run
from pointda10.train.seeding import seeded


@seeded(0)  # whatever the user's files draw, the caller's random numbers stay
def plan(experiment: Experiment, root: Path, out: Path) -> list[Run]:
    """For a search, only its trials on the first seed. A run's `start` is not listed itself."""
    rows, domains = find_rows(experiment.all_rows), Domains(root, experiment)
    unscored = not all(domains.is_labelled(pair.target.name, "test") for pair in domains.pairs)
    if unscored and BASELINE not in (method.name for method, _ in rows):
        rows += find_rows([Row(method=BASELINE)])  # label-free scores mean little by themselves
    runs: dict[str, Run] = {}
    left_out: dict[str, None] = {}
    seeds = range(experiment.first_seed, experiment.first_seed + experiment.seeds)
    for settings in experiment.combinations():
        planner = _Planner(experiment, domains, settings, *share_among(rows, settings), out)
        for run in planner.runs():
            # By key, since copies of one file and repeats in a grid are one run.
            runs |= {
                one.key: one
                for one in map(run.with_seed, seeds[:1] if experiment.search else seeds)
            }
        left_out |= planner.left_out
    reasons = "; ".join(left_out)
    if not runs:
        raise PointDAError(
            f"Nothing can run: {reasons}. Choose another method or backbone, or give the target "
            "a training split with `pointda10 add --train`."
        )
    if reasons:
        log.warning("Left out: %s.", reasons)
    return list(runs.values())


class _Planner:
    """For one protocol and one backbone."""

    def __init__(
        self,
        experiment: Experiment,
        domains: Domains,
        settings: dict[str, Any],
        for_protocol: dict[str, Any],
        rows: list[MethodRow],
        out: Path,
    ) -> None:
        self.domains, self.rows, self.out = domains, rows, out
        self.trials = range(experiment.search) if experiment.search else [None]
        self.left_out: dict[str, None] = {}
        name = experiment.protocol or domains.usual_protocol()
        named = load_protocol(name, domains.benchmark)
        for_protocol = domains.fitted(named, sizes=not experiment.protocol) | for_protocol
        self.protocol, self.overrides = overriding.apply(named, for_protocol, f"protocol {name}")
        domains.check_sizes(self.protocol)
        self.steps = {
            str(pair): domains.steps_per_epoch(pair, self.protocol) for pair in domains.pairs
        }

        backbone = BACKBONES.find(experiment.backbone or self.protocol.backbone)
        model = options_model(backbone.cls)
        given = {
            k.removeprefix("backbone."): v for k, v in settings.items() if k.startswith("backbone.")
        }
        for key in given.keys() - model.model_fields.keys():
            raise unknown(f"option of {backbone.name}:", key, model.model_fields)
        _, options = overriding.apply(model.model_construct(), given, f"backbone {backbone.name}")
        weights = experiment.weights and experiment.weights.expanduser().resolve()
        self.code = {
            "backbone": replace(backbone.code, weights=weights),
            "training": Code.of_training(),
        }
        self.self_training = Code.of_self_training()
        self.shared: dict[str, Any] = {
            "backbone": backbone.name,
            "backbone_options": options | ({"weights": weights.name} if weights else {}),
            "protocol_name": name,
            "protocol": self.protocol,
            "overrides": self.overrides,
            "seed": 0,
        }
        self._built: dict[str, tuple[int, dict[str, Any]]] = {}

    def runs(self) -> Iterator[Run]:
        for row in self.rows:
            try:
                runs = [
                    self._run(row, pair, trial)
                    for trial in self.trials
                    for pair in self.domains.pairs
                ]
                yield from filter(None, runs)
            except BackboneLacks as lack:
                self.left_out[f"{row.method.name}, since {lack}"] = None

    def _run(self, row: MethodRow, pair: DomainPair, trial: int | None = None) -> Run | None:
        code = {"method": row.method.code, **self.code}
        fields = row.settings(self.protocol, self.overrides, trial)
        uses_target = row.method.cls.uses_target
        if self_trains(fields["options"]):
            code["self-training"], uses_target = self.self_training, True
        lack = "training split" if uses_target and "train" not in pair.target.hashes else ""
        if fields["uses_target_labels"] and not self.domains.is_labelled(pair.target.name, "train"):
            lack = "training labels"
        if lack:
            self.left_out[f"{row.method.name} on {pair}, whose target has no {lack}"] = None
            return None
        start = self._run(self._baseline(), pair) if fields["setting"] != "standard" else None
        settings = RunSettings(
            **self.shared | fields,
            classes=pair.classes,
            sources=pair.sources,
            target=pair.target,
            steps_per_epoch=self.steps[str(pair)],
            pair_defaults=pair.defaults if uses_target else {},
            revisions={part: one.revision for part, one in code.items() if one.revision > 1},
            code_hashes={part: one.hash for part, one in code.items() if one.hash},
            start=start.key.rpartition("/")[0] if start else "",
        )
        self.domains.check_labelled(settings.labelled, pair, settings.own_protocol)
        epochs, loaded = self._build(settings, code)
        final = settings.model_copy(update=loaded)
        return Run(final, code, uses_target, epochs, self.domains.root, self.out, start)

    def _baseline(self) -> MethodRow:
        """As the experiment has it, if it does."""
        listed = [row for row in self.rows if row.method.name == BASELINE]
        return listed[0] if listed else MethodRow(METHODS.find(BASELINE), overriding.Share())

    def _build(self, settings: RunSettings, code: dict[str, Code]) -> tuple[int, dict[str, Any]]:
        """What only the built method can tell: its epochs, and what it has loaded."""
        key = settings.model_dump_json(include={"method", "code_hashes", "options", "classes"})
        if key not in self._built:
            stages = method_of(settings, code, self.protocol.batch_size).stages()
            loaded: dict[str, Any] = {"weight_hashes": weight_hashes(settings, code)}
            if code["backbone"].weights:
                loaded["pretrained_on"] = backbone_of(settings, code["backbone"])().pretrained_on
            self._built[key] = sum(stage.epochs for stage in stages), loaded
        return self._built[key]

"""`export_model`: a trained classifier as a file that runs without pointda10."""

import io
import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from pointda10._utils.files import PathLike
from pointda10._utils.ownership import OutputFolder
from pointda10.errors import PointDAError, missing_extra, unknown
from pointda10.formats.axes import UP_FRAMES, Up
from pointda10.models.ops.dispatch import OPERATORS, Policy, using
from pointda10.train.devices import first_line
from pointda10.train.trained import TrainedRun, load_run


def export_model(
    run: PathLike,
    file: PathLike,
    *,
    up: Up | None = None,
    method: str | None = None,
    backbone: str | None = None,
    trust_code: bool = False,
) -> Path:
    """Write a run's classifier as ONNX or as a `torch.export` program, and return the path.

    It maps one raw cloud, float32 (points, 3) in any place and unit, to probabilities (classes,).
    The class names are JSON under the key `classes`: in ONNX's metadata, or as an extra file.

    Args:
        run, method, backbone, trust_code: As for `load_run`.
        file: Ends in `.onnx` or `.pt2`.
        up: The axis that will point up in its inputs. By default as the run's target was added.
    """
    path = Path(file).expanduser()
    if path.suffix.lower() not in (".onnx", ".pt2") or not path.parent.is_dir():
        raise PointDAError(
            f"Cannot write {path}. Name a .onnx or .pt2 file in a folder that exists."
        )
    as_onnx = path.suffix.lower() == ".onnx"
    if as_onnx and find_spec("onnxscript") is None:
        raise missing_extra("ONNX", "onnx")
    OutputFolder(path.parent).check([path.name])
    trained = load_run(run, method=method, backbone=backbone, trust_code=trust_code, device="cpu")
    if trained.settings.setting == "test-time":
        raise PointDAError(f"{trained.path} adapts as it predicts. Export another method's run.")
    up = up or trained.settings.target.up
    if up is None:
        raise PointDAError("Pass --up: the axis that will point up in the model's inputs.")
    if up not in UP_FRAMES:
        raise unknown("up axis", up, UP_FRAMES)
    trained.check_up(up)
    notes = {"classes": json.dumps(trained.classes), "up": up}
    try:
        with warnings.catch_warnings(action="ignore"):
            program = _program(Classifier(trained, up))
            content = _as_onnx(program, notes) if as_onnx else _as_archive(program, notes)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:  # the outer errors only name the exporter's step
            cause = cause.__cause__
        raise PointDAError(
            f"torch cannot export {trained.settings.method_label}: {first_line(cause)}\n"
            "Its predict() must not read values back, as .item() does."
            + " For an operator that ONNX lacks, export a .pt2 file."
            * as_onnx
        ) from error
    return OutputFolder(path.parent).write({path.name: content})[0]


class Classifier(nn.Module):
    """A run's preprocessing and network, in operators that need no size of the input."""

    upright: Tensor
    frame: Tensor

    def __init__(self, run: TrainedRun, up: Up) -> None:
        super().__init__()
        self.network, self.protocol = _Predictor(run.network), run.settings.protocol
        self.register_buffer("upright", torch.tensor(UP_FRAMES[up]).float())
        self.register_buffer("frame", torch.tensor(run.frame_of(run.settings.labelled[0])).float())

    def forward(self, points: Tensor) -> Tensor:
        """Rows with a NaN or an infinity are holes, and rows of zeros are padding."""
        valid = (points.abs() < torch.inf).all(1) & (points != 0).any(1)
        first = points.index_select(0, valid.int().argmax(0, keepdim=True))
        cloud = torch.where(valid[:, None], points - first, 0) @ self.upright
        count, slots = valid.sum(), torch.arange(self.protocol.points)
        if self.protocol.subsample == "farthest":
            chosen = _farthest(cloud, valid, len(slots)).index_select(0, slots % count)
            sample = _fitted(cloud, valid).index_select(0, chosen)
        else:  # at even intervals, since the first points of a scan are one side of it
            ranks = slots * count // len(slots)
            spread = torch.where(valid, valid.long().cumsum(0) - 1, -1)
            sample = cloud.index_select(0, (spread == ranks[:, None]).int().argmax(1))
            sample = _fitted(sample, slots >= 0)
        return self.network((sample @ self.frame.T)[None])[0].softmax(0)


class _Predictor(nn.Module):
    def __init__(self, method: Any) -> None:
        super().__init__()
        self.method = method

    def forward(self, clouds: Tensor) -> Tensor:
        return self.method.predict(clouds)


def _fitted(cloud: Tensor, valid: Tensor) -> Tensor:
    weights = valid.to(cloud.dtype)[:, None]
    centred = (cloud - (cloud * weights).sum(0) / weights.sum()) * weights
    return centred / centred.square().sum(1).max().sqrt()


def _farthest(cloud: Tensor, valid: Tensor, count: int) -> Tensor:
    """Farthest-point sampling as one loop in the graph, not `count` copies of its body."""
    slots = torch.arange(count)

    def add_one(done: Tensor, distances: Tensor, chosen: Tensor) -> tuple[Tensor, ...]:
        index = distances.argmax(0, keepdim=True)
        to_new = (cloud - cloud.index_select(0, index)).square().sum(1)
        return done + 1, distances.minimum(to_new), torch.where(slots == done, index, chosen)

    start = torch.tensor(0), torch.where(valid, torch.inf, -1.0), torch.zeros_like(slots)
    return torch.while_loop(lambda done, *_: done < count, add_one, start)[2]


def _program(model: nn.Module) -> torch.export.ExportedProgram:
    """With torch's own layers, and the portable form in place of each of our operators."""
    with using(Policy(fused=False, cpu_kernels=False)), torch.no_grad():
        shapes = {"points": {0: torch.export.Dim.DYNAMIC}}
        program = torch.export.export(model.eval(), (torch.ones(999, 3),), dynamic_shapes=shapes)
        portable = {one.overload: one.portable for one in OPERATORS.values()}
        replacements = portable | {torch.ops.aten.searchsorted.Tensor: _ranks}
        graphs = (
            one.graph for one in program.graph_module.modules() if isinstance(one, GraphModule)
        )
        if any(node.target in replacements for graph in graphs for node in graph.nodes):
            return program.run_decompositions(replacements)  # which traces it all again
        return program


def _ranks(ordered: Tensor, values: Tensor, **options: Any) -> Any:
    """`torch.searchsorted`, which ball queries use and ONNX lacks."""
    if any(options.values()):
        return NotImplemented
    return (ordered[..., None, :] < values[..., None]).sum(-1)


def _as_archive(program: torch.export.ExportedProgram, notes: dict[str, str]) -> bytes:
    torch.export.save(program, content := io.BytesIO(), extra_files=notes)
    return content.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, notes: dict[str, str]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # of libraries that we do not use
    exported = torch.onnx.export(
        program, input_names=["points"], output_names=["probabilities"], verbose=False
    )
    assert exported is not None
    exported.model.metadata_props.update(notes)
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return exported.model_proto.SerializeToString()

"""The names of methods and backbones, and where each is defined. Looking them up needs no torch."""

from importlib.metadata import entry_points
from typing import Literal

Kind = Literal["method", "backbone"]

BUNDLED: dict[Kind, dict[str, str]] = {
    "method": {
        "source-only": "source_only:SourceOnly",
        "mmd": "mmd:MMD",
        "dann": "dann:DANN",
        "adda": "adda:ADDA",
        "mcd": "mcd:MCD",
        "coral": "coral:CORAL",
        "cdan": "cdan:CDAN",
        "mcc": "mcc:MCC",
        "pointdan-gl": "pointdan:PointDANGL",
        "pointdan": "pointdan:PointDAN",
        "pointdan-glap": "pointdan:PointDANGLAP",
        "pointdan-released": "pointdan_released:PointDANReleased",
        "pcm": "pcm:PCM",
        "defrec": "defrec:DefRec",
        "defrec-pcm": "defrec:DefRecPCM",
        "gast": "gast:GAST",
        "mlsp": "mlsp:MLSP",
        "self-distillation": "self_distillation:SelfDistillation",
        "pcfea": "pcfea:PCFEA",
        "adabn": "adabn:AdaBN",
        "shot": "shot:SHOT",
        "tent": "tent:Tent",
        "source-only-augmented": "augmented:Augmented",
        "recommended": "recommended:Recommended",
        "supervised": "supervised:Supervised",
    },
    "backbone": {
        "pointnet": "pointnet:PointNet",
        "dgcnn": "dgcnn:DGCNN",
        "pointnet2": "pointnet2:PointNet2",
        "transformer": "transformer:Transformer",
    },
}


def bundled_locations(kind: Kind) -> dict[str, str]:
    """MODULE:CLASS by name."""
    package = "methods" if kind == "method" else "models"
    return {name: f"pointda10.{package}.{where}" for name, where in BUNDLED[kind].items()}


def locations(kind: Kind) -> dict[str, str]:
    """The bundled ones, then those of installed packages, which takes a look at every package."""
    found = bundled_locations(kind)
    for point in entry_points(group=f"pointda10.{kind}s"):
        found.setdefault(point.name, point.value)
    return found


def locate(kind: Kind, reference: str) -> str | None:
    """MODULE:CLASS for a name, or for itself."""
    if ":" in reference:
        return reference
    return bundled_locations(kind).get(reference) or locations(kind).get(reference)

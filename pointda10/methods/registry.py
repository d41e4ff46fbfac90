"""From a name, or `file.py:Class`, to a method or a backbone."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Generic, TypeVar

from pointda10.errors import PointDAError, unknown
from pointda10.methods.base import Method
from pointda10.models.backbone import Backbone

T = TypeVar("T")


@dataclass(frozen=True)
class Found(Generic[T]):
    name: str  # as tables show it
    cls: type[T]
    reference: str  # finds it again, from any folder
    code_hash: str | None  # of its file, if that is outside this package


@dataclass(frozen=True)
class Registry(Generic[T]):
    kind: str
    base: type[T]
    package: str
    bundled: Mapping[str, str]

    def names(self) -> list[str]:
        return list(self._locations())

    def find(self, reference: str) -> Found[T]:
        if ".py" in reference:
            return self._from_file(reference)
        locations = self._locations()
        if reference not in locations:
            raise unknown(self.kind, reference, [*locations, "FILE.py:CLASS"])
        cls = self._checked(resolve_name(locations[reference]), reference)
        if reference in self.bundled:
            return Found(reference, cls, reference, None)
        return Found(reference, cls, reference, _digest(Path(inspect.getfile(cls)).read_bytes()))

    def _locations(self) -> dict[str, str]:
        locations = {name: f"{self.package}.{where}" for name, where in self.bundled.items()}
        for point in entry_points(group=f"pointda10.{self.kind}s"):
            locations.setdefault(point.name, point.value)
        return locations

    def _from_file(self, reference: str) -> Found[T]:
        file, _, class_name = reference.rpartition(".py:")
        path = Path(f"{file}.py").expanduser().resolve()
        if not file or not class_name:
            raise PointDAError(f"{reference} names no class. Write it as FILE.py:CLASS.")
        if not path.is_file():
            raise PointDAError(f"{path} does not exist. Check the path in {reference!r}.")
        source = path.read_bytes()
        module = _run_file(path, source)
        if not hasattr(module, class_name):
            defined = [key for key, value in vars(module).items() if self._is_subclass(value)]
            raise unknown(f"class in {path}:", class_name, defined)
        cls = self._checked(getattr(module, class_name), reference)
        name = str(vars(cls).get("name", class_name))
        if name in self.bundled:
            raise PointDAError(f"{path}: {name!r} is a bundled {self.kind}. Choose another name.")
        return Found(name, cls, f"{path}:{class_name}", _digest(source))

    def _is_subclass(self, value: Any) -> bool:
        return inspect.isclass(value) and issubclass(value, self.base)

    def _checked(self, cls: Any, reference: str) -> type[T]:
        if not self._is_subclass(cls):
            raise PointDAError(
                f"{reference} is not a {self.kind}. Derive it from "
                f"{self.base.__module__}.{self.base.__name__}."
            )
        return cls


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


def _run_file(path: Path, source: bytes) -> ModuleType:
    """Run the very bytes that were hashed, never a cached compilation of older ones."""
    name = f"pointda10_plugin_{_digest(source)[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
            ]
            line = f", line {frames[-1].lineno}" if frames else ""
            raise PointDAError(
                f"{path}{line}: {type(error).__name__}: {error}. Fix the file and run again."
            ) from error
    return sys.modules[name]


METHODS = Registry(
    "method",
    Method,
    "pointda10.methods",
    {
        "source-only": "source_only:SourceOnly",
        "mmd": "mmd:MMD",
        "dann": "dann:DANN",
        "adda": "adda:ADDA",
        "mcd": "mcd:MCD",
        "pointdan-gl": "pointdan:PointDANGL",
        "pointdan": "pointdan:PointDAN",
        "pointdan-glap": "pointdan:PointDANGLAP",
        "pointdan-released": "pointdan_released:PointDANReleased",
        "pcm": "pcm:PCM",
        "defrec": "defrec:DefRec",
        "defrec-pcm": "defrec:DefRecPCM",
        "gast": "gast:GAST",
        "self-distillation": "self_distillation:SelfDistillation",
        "source-only-augmented": "augmented:Augmented",
        "recommended": "recommended:Recommended",
        "supervised": "supervised:Supervised",
    },
)
BACKBONES = Registry(
    "backbone",
    Backbone,
    "pointda10.models",
    {"pointnet": "pointnet:PointNet", "dgcnn": "dgcnn:DGCNN"},
)

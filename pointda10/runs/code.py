"""The code that decides a run's result, found by following its imports.

Bundled modules count by their revision in `manifests/revisions.toml`. The user's modules, and
bundled ones that have been edited, count by a hash of their syntax.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pointda10 import manifests
from pointda10.errors import PointDAError

TRAINING = ("train.batches", "train.clouds", "train.loop", "train.parts")
_PACKAGE = "pointda10."
_REQUIREMENTS = ("numpy", "pydantic", "torch")  # of bundled methods; libraries even in a checkout
# These decide no result. Kernels are held equal to the portable forms.
_LEFT_OUT = (
    "models.ops.cpu",
    "models.ops.gpu",
    "methods.registry",
    "methods.plugins",
    "methods.interactive",
)


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    source: bytes

    @property
    def file(self) -> str:
        """Its path below a folder that it can be imported from."""
        return self.name.replace(".", "/") + "/__init__" * (self.path.stem == "__init__") + ".py"

    @property
    def hash(self) -> str:
        return _parse(self.source)[0]


@dataclass(frozen=True)
class Code:
    """A method's or a backbone's code as it was read, so that later edits reach no planned run."""

    reference: str  # a name, or FILE.py:CLASS
    local: tuple[Module, ...] = ()  # that file, then the neighbours that it imports
    installed: tuple[Module, ...] = ()  # the user's other modules, and edited bundled ones
    revision: int = 1
    weights: Path | None = None  # a file that the backbone starts from

    @classmethod
    def of(cls, reference: str, start: Sequence[Module], *, local: bool = False) -> "Code":
        """Follow `start` into the user's modules and the bundled methods and networks."""
        own = {module.name.partition(".")[0] for module in start}
        reached = follow(start, partial(_installed_path, own=own if not local else ()))
        return cls._from(reference, tuple(start) if local else (), reached[len(start) * local :])

    @classmethod
    def of_training(cls) -> "Code":
        return cls._from("", (), [installed_module(_PACKAGE + name) for name in TRAINING])

    @classmethod
    def of_self_training(cls) -> "Code":
        """Apart from `of_training`, so that a change to it moves only the runs that use it."""
        return cls._from("", (), [installed_module(_PACKAGE + "methods.self_training")])

    @classmethod
    def _from(cls, reference: str, local: tuple[Module, ...], others: Sequence[Module]) -> "Code":
        pins = [_pins().get(one.name, {}) for one in others]
        pairs = zip(others, pins, strict=True)
        installed = tuple(one for one, pin in pairs if one.hash[:12] != pin.get("hash"))
        return cls(reference, local, installed, 1 + sum(pin.get("revision", 1) - 1 for pin in pins))

    @property
    def class_name(self) -> str:
        return self.reference.rpartition(":")[2]

    @property
    def files(self) -> dict[str, Module]:
        """By their paths in a run's copy of the code."""
        return {one.file: one for one in self.local} | {
            f"installed/{one.file}": one for one in self.installed
        }

    @property
    def hash(self) -> str | None:
        """None for bundled code. Moving the files or renaming the first one changes nothing."""
        if not self.files:
            return None
        named = sorted((one.name, one.hash) for one in (*self.local[1:], *self.installed))
        held = (self.class_name, [one.hash for one in self.local[:1]], named)
        return hashlib.sha256(repr(held).encode()).hexdigest()


def read_reference(reference: str) -> Code:
    """For FILE.py:CLASS, the file with its neighbours. Nothing is executed."""
    file, colon, class_name = reference.rpartition(".py:")
    if not colon and not reference.endswith(".py"):
        return Code(reference)
    path = Path(f"{file}.py").expanduser().resolve()
    if not file or not class_name:
        raise PointDAError(f"{reference} names no class. Write it as FILE.py:CLASS.")
    if not path.is_file():
        raise PointDAError(f"{path} does not exist. Check the path in {reference!r}.")
    return Code(f"{path}:{class_name}", tuple(_local_modules(path)))


def _local_modules(path: Path) -> list[Module]:
    """The file, and what it imports from its own folder. Nothing is executed."""

    def beside(name: str) -> Path | None:
        reserved = name.partition(".")[0] in ("pointda10", *sys.stdlib_module_names)
        return None if reserved else _file_of(path.parent.joinpath(*name.split(".")))

    return follow([Module(path.stem.replace(".", "_"), path, path.read_bytes())], beside)


def reached_modules(reference: str) -> list[Module]:
    """All that `Code.of` would follow from FILE.py:CLASS or MODULE:CLASS. Nothing is executed."""
    start = read_reference(reference).local or [installed_module(reference.partition(":")[0])]
    return follow(start, partial(_installed_path, own=[start[0].name.partition(".")[0]]))


def installed_module(name: str) -> Module:
    path = _installed_path(name, own=[name.partition(".")[0]], any_bundled=True)
    return Module(name, path or Path(), path.read_bytes() if path else b"")


def follow(start: Sequence[Module], locate: Callable[[str], Path | None]) -> list[Module]:
    """`start`, then each module that is imported in turn and that `locate` has a file for."""
    modules, seen = list(start), {module.name for module in start}
    for module in modules:
        package = module.file.split("/")[:-1]
        for level, dotted in _parse(module.source)[1]:
            parts = [*package[: len(package) + 1 - level if level else 0], *dotted.split(".")]
            for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if name not in seen and (path := locate(name)):
                    modules.append(Module(name, path, path.read_bytes()))
                seen.add(name)
    return modules


def training_revision() -> int:
    return 1 + sum(_pins()[_PACKAGE + name]["revision"] - 1 for name in TRAINING)


@cache
def _pins() -> dict[str, dict[str, Any]]:
    return {_PACKAGE + name: pin for name, pin in manifests.load("revisions").items()}


@cache
def _parse(source: bytes) -> tuple[str, list[tuple[int, str]]]:
    """A hash that comments, docstrings and layout leave alone, and what the source imports."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # running it gives the better message
        return hashlib.sha256(source).hexdigest(), []
    imported = [
        (getattr(node, "level", 0), f"{getattr(node, 'module', None) or ''}.{one.name}".strip("."))
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for one in node.names
    ]
    return hashlib.sha256(ascii(_syntax(tree)).encode()).hexdigest(), imported


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump`, this is the same in every version of Python."""
    if isinstance(node, list):
        return [_syntax(one) for one in node if not _is_docstring(one)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((key, _syntax(value)) for key, value in ast.iter_fields(node))
    return type(node).__name__, [field for field in fields if field[1] not in (None, [])]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _installed_path(name: str, own: Iterable[str], any_bundled: bool = False) -> Path | None:
    """The file of a bundled method or network, or of a module that is no installed library."""
    parts = name.split(".")
    if parts[0] == "pointda10":
        counts = any_bundled or parts[1:2] in (["methods"], ["models"])
        if not counts or name.removeprefix(_PACKAGE).startswith(_LEFT_OUT):
            return None
        parts[:2] = [".".join(parts[:2])]  # `models` is mapped in from outside the package
    elif parts[0] in sys.stdlib_module_names or parts[0] in _REQUIREMENTS:
        return None
    try:
        spec = find_spec(parts[0])
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    places = [*(spec.submodule_search_locations or [(spec.origin or "").removesuffix(".py")])]
    path = _file_of(Path(places[0], *parts[1:]))
    if path is None or parts[0] in own or parts[0].startswith(_PACKAGE):
        return path
    return None if _is_library(parts[0], Path(places[0]).parent) else path


@cache
def _is_library(name: str, folder: Path) -> bool:
    """Whether an installer put it in `folder`, as `pip install --target` does in any folder."""
    if {"site-packages", "dist-packages"} & {*folder.parts}:
        return True
    records = (path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD"))
    lines = (line for record in records for line in record.splitlines())
    is_installed = any(line.startswith((f"{name}/", f"{name}.py,")) for line in lines)
    return is_installed or folder.is_relative_to(sysconfig.get_path("stdlib"))


def _file_of(stem: Path) -> Path | None:
    return next(filter(Path.is_file, [stem / "__init__.py", Path(f"{stem}.py")]), None)

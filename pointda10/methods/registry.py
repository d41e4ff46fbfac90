"""From a name, or `file.py:Class`, to a method or a backbone."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from torch import nn

from pointda10.errors import PointDAError, unknown
from pointda10.methods.base import Method
from pointda10.methods.interactive import code_of_class
from pointda10.methods.plugins import run_modules
from pointda10.runs.code import Code, installed_module, read_reference
from pointda10.runs.names import BUNDLED, Kind, locate, locations


@dataclass(frozen=True)
class Found[T]:
    name: str  # as tables show it
    cls: type[T]
    code: Code


@dataclass(frozen=True)
class Registry[T]:
    kind: Kind
    base: type[T]

    @property
    def bundled(self) -> Mapping[str, str]:
        return BUNDLED[self.kind]

    def names(self) -> list[str]:
        return list(locations(self.kind))

    def find(self, reference: str | type) -> Found[T]:
        """Read and run the code that a name, FILE.py:CLASS, MODULE:CLASS or a class stands for."""
        code = (
            code_of_class(reference) if isinstance(reference, type) else read_reference(reference)
        )
        if not code.local:
            cls = self._class_of(code)
            name = (
                str(vars(cls).get("name", code.class_name))
                if ":" in code.reference
                else code.reference
            )
            return Found(name, cls, Code.of(code.reference, [installed_module(cls.__module__)]))
        cls = self._class_of(code)
        name = str(vars(cls).get("name", code.class_name))
        if name in self.bundled:
            raise PointDAError(
                f"{code.local[0].path}: {name!r} is a bundled {self.kind}. Choose another name."
            )
        return Found(name, cls, Code.of(code.reference, code.local, local=True))

    def load(self, code: Code) -> type[T]:
        """The class that `find` gave, in any process."""
        for module in code.installed:
            if installed_module(module.name).hash != module.hash:
                raise PointDAError(
                    f"{module.path} has changed since this run was planned. Put the old file "
                    "back, or run `pointda10 bench` again to train the new one."
                )
        return self._class_of(code)

    def _class_of(self, code: Code) -> type[T]:
        if code.local:
            defined = vars(run_modules(code.local))
            if code.class_name not in defined:
                fitting = [key for key, value in defined.items() if self._is_subclass(value)]
                raise unknown(f"class in {code.local[0].path}:", code.class_name, fitting)
            cls = defined[code.class_name]
        elif location := locate(self.kind, code.reference):
            try:
                cls = resolve_name(location)
            except (ImportError, AttributeError, ValueError) as error:
                raise PointDAError(f"{code.reference} cannot be imported: {error}.") from error
        else:
            raise unknown(self.kind, code.reference, [*self.names(), "FILE.py:CLASS"])
        if not self._is_subclass(cls):
            raise PointDAError(
                f"{code.reference} is not a {self.kind}. Derive it from "
                f"{self.base.__module__}.{self.base.__name__}."
            )
        return cls

    def _is_subclass(self, value: Any) -> bool:
        return inspect.isclass(value) and issubclass(value, self.base)


METHODS = Registry("method", Method)
BACKBONES = Registry("backbone", nn.Module)

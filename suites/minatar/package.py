"""The minatar package, without the plotting libraries that it imports for its own window.

Those take far longer to import than all the rest of it, in every command and every worker.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Postponed(ModuleType):
    """Stands in for a module, and imports it if it is ever used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def _import_minatar() -> ModuleType:
    stand_ins = {name: _Postponed(name) for name in ("matplotlib", "seaborn")}
    for part in "pyplot", "colors":
        setattr(stand_ins["matplotlib"], part, _Postponed(f"matplotlib.{part}"))
    absent = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(absent)
    try:
        return importlib.import_module("minatar")
    finally:
        for name in absent:
            del sys.modules[name]


Environment = _import_minatar().Environment

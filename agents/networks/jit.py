"""numba's compiler, with a cache on disk that processes can share and that edits cannot outlive.

numba's own cache numbers its files through an index that has no lock, so two processes can store
different code under one number. It also watches only the function's own file. Here each compiled
function has a file named for all that it was made from, so there is no index and nothing to lock.
"""

import contextlib
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from crlbench.core.files import digest, replacing


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)`, cached until any Python file in the function's folder changes."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(**options)(function)
        # numba raises this if it can write to no folder. Each process then compiles for itself.
        with contextlib.suppress(RuntimeError):
            cache = caching.FunctionCache(function)
            cache._cache_file = _Files(Path(cache.cache_path), function, options)
            dispatcher._cache = cache
        return dispatcher

    return decorate


compiled = jit(error_model="numpy", _nrt=False)
inlined = numba.njit(inline="always", error_model="numpy")


class _Files:
    """The compiled forms of one function. A key holds the argument types and the processor."""

    def __init__(self, folder: Path, function: Callable[..., Any], options: dict[str, Any]) -> None:
        source = Path(inspect.getfile(function))
        files = sorted(source.parent.glob("[!.]*.py"))
        self.edition = digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])
        self.folder, self.name = folder, f"{source.stem}.{function.__name__}"
        self.compiler = numba.__version__, sys.version, function.__code__.co_firstlineno, options

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self.name}.{self.edition}.{digest(self.compiler, key)}.nbc"

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            stored_key, code = pickle.loads(self._path(key).read_bytes())
            return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail the run
            with replacing(self._path(key)) as file:
                file.write(serialize.dumps((key, code)))
            self.flush()

    def flush(self) -> None:
        """Remove what was compiled from other editions of the source."""
        for path in self.folder.glob(f"{self.name}.*.nbc"):
            if self.edition not in path.name:
                path.unlink(missing_ok=True)

"""Hashes of code, files and packages that ignore whatever cannot change a run."""

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
from pathlib import Path

from .files import digest

ABSENT = "absent"
LARGE = 2**20  # bytes, from which a file is hashed again only once its size or times change


@functools.lru_cache(10_000)
def hash_code(source: bytes) -> str:
    """Comments, docstrings, formatting and line endings make no difference."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source.hex())
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _does_nothing(statement)]
        if isinstance(node, ast.Constant):
            node.kind = None
    return digest(ast.unparse(tree))


def _does_nothing(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def hash_file(path: Path) -> str:
    try:
        if path.suffix == ".py":
            return hash_code(path.read_bytes())
        facts = path.stat()
        if facts.st_size < LARGE:
            return _hash_bytes.__wrapped__(path)
        return _hash_bytes(path, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    except OSError:
        return ABSENT


@functools.cache
def _hash_bytes(path: Path, *facts: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def hash_folder(path: Path) -> str:
    """Of the names in it."""
    if not path.is_dir():
        return ABSENT
    names = (one.name for one in path.iterdir())
    return digest(sorted(name for name in names if not name.startswith((".", "__pycache__"))))


def hash_package(name: str) -> str:
    """Of an installed package's version and its Python files, without importing it."""
    if not (spec := importlib.util.find_spec(name)):
        return ABSENT
    folders = map(Path, spec.submodule_search_locations or ())
    files = [file for one in folders for file in sorted(one.rglob("*.py"))]
    version = ""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version(name)
    return digest(version, [_hash_bytes.__wrapped__(x) for x in files or [Path(str(spec.origin))]])

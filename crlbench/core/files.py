"""Reading people's files, and writing ours so that a crash leaves the old one or the new."""

import contextlib
import hashlib
import json
import os
import re
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import UsageError, unknown

MAX_TEXT_BYTES = 1_000_000
Model = TypeVar("Model", bound=BaseModel)


def one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("it should be one line of text, without control characters")
    return text


class Declaration(BaseModel):
    """The contents of a file: unknown keys and loose types are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def refuse_oversized(path: Path, limit: int) -> None:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if (size := path.stat().st_size) > limit:
        raise UsageError(f"{path} has {size:,} bytes; the limit is {limit:,}.")


def read_declaration(path: Path, model: type[Model]) -> Model:
    """Read a TOML or JSON file into `model`."""
    refuse_oversized(path, MAX_TEXT_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
        return model.model_validate((json if path.suffix == ".json" else tomllib).loads(text))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error, model)}") from None
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    # A mistyped key is also a missing one; the mistyping is the cause.
    first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    where = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        keys = {key for part in parts for key in part.get("properties", ())}
        *table, key = map(str, first["loc"])
        return str(unknown(f"key in [{'.'.join(table)}]:" if table else "key", key, keys - {key}))
    message = first["msg"].removeprefix("Value error, ")
    return f"{where}: {message}." if where else f"{message}."


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a hidden file, and rename it to `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def require_writable(folder: Path) -> None:
    probe = folder / f".{uuid.uuid4().hex}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    """A safe file name for any text."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:48].strip("-") or "entry"

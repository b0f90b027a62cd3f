"""Typed records to and from JSON data, under a version number.

A field with a default may be absent and an unknown field is ignored, so a format can grow without
a new version. Anything else needs a migration.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from ridgeline.errors import RidgelineError
from ridgeline.files import read_bytes
from ridgeline.ir import sizes

Record = TypeVar("Record")


@dataclass(frozen=True)
class Format(Generic[Record]):
    """`migrations[0]` turns the data of version 1 into that of version 2, in place, and so on.

    Errors call the stored thing `what`.
    """

    record: type[Record]
    migrations: Sequence[Callable[[Any], None]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def to_data(self, record: Record) -> dict[str, Any]:
        return {"format": self.version, **to_data(record)}

    def to_json(self, record: Record) -> str:
        """On one line, for programs to read."""
        return json.dumps(self.to_data(record), separators=(",", ":"))

    def read(self, path: str | os.PathLike[str], what: str) -> Record:
        return self.parse(read_bytes(path, what), what)

    def parse(self, text: str | bytes, what: str) -> Record:
        data = parse_json(text, what, parse_float=_finite, parse_constant=_finite)
        stored = data.get("format") if isinstance(data, dict) else None
        if type(stored) is not int or stored < 1:
            raise RidgelineError(f"{what} is damaged: it has no format number")
        if stored > self.version:
            raise RidgelineError(
                f"{what} has format {stored}, and this Ridgeline reads up to format "
                f"{self.version}; upgrade Ridgeline"
            )
        try:
            for migrate in self.migrations[stored - 1 :]:
                migrate(data)
        except (LookupError, TypeError):
            pass  # Reading it names the part that is damaged.
        return from_data(self.record, data, what)


def parse_json(text: str | bytes, what: str, **hooks: Any) -> Any:
    try:
        return json.loads(text, **hooks)
    except (ValueError, RecursionError) as error:
        raise RidgelineError(f"{what} is damaged: {error}") from None


def to_data(record: object) -> Any:
    return msgspec.to_builtins(record, enc_hook=sizes.to_json)


def from_data(record: type[Record], data: object, what: str) -> Record:
    try:
        return msgspec.convert(data, record, dec_hook=_read_size)
    except msgspec.ValidationError as error:
        raise RidgelineError(f"{what} is damaged: {error}") from None


def _read_size(_: type, data: Any) -> sizes.Size:
    try:
        return sizes.from_json(data)
    except (TypeError, ValueError, LookupError):
        raise ValueError("Expected a formula") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number

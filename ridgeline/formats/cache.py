"""The disk cache of compiled kernels, of the selector's decisions, and of whole modules.

An entry is a file whose name is a digest of all that shapes it. So it never changes, and processes
need no lock: each writes a draft and renames it, and takes a file that is gone for a miss. A file
that a power cut has damaged is a miss too, which the checksum at its end shows.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.files import write_atomically, writing

FOLDER_VARIABLE = "RIDGELINE_CACHE"
_LIMIT_VARIABLE = "RIDGELINE_CACHE_MB"
_DEFAULT_LIMIT_MB = 1024
_CHECKSUM_BYTES = 32

# The folder may be one that holds the user's own files too. Only these are ours to delete.
_SHELF = re.compile(r"(decisions|kernels|modules|ops)-\d+")
_ENTRY_OR_DRAFT = re.compile(r"([0-9a-f]{24,}|\.ridge-[0-9a-f]+)\.(mlir|unit|vmfb)")

_GENERATOR_LAYERS = "ir targets formats report dialects kernels ranker passes driver ops"


@dataclass(frozen=True)
class Cache:
    """An entry's name is its path under `folder`. A cache without a folder is off."""

    folder: Path | None
    limit_bytes: int

    @staticmethod
    def of_user() -> "Cache":
        limit = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
        if not limit.isdecimal():
            raise RidgelineError(f"{_LIMIT_VARIABLE} must be a number of megabytes, not {limit!r}")
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        chosen = os.environ.get(FOLDER_VARIABLE) or os.path.join(home, "ridgeline")
        return Cache(None if chosen == "off" else Path(chosen), int(limit) * 2**20)

    def read(self, name: str) -> bytes | None:
        stored = b""
        with suppress(OSError):
            if self.folder:
                stored = (self.folder / name).read_bytes()
                os.utime(self.folder / name)
        data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return data if hashlib.sha256(data).digest() == checksum else None

    def names(self, shelf: str) -> list[str]:
        paths = self.folder.glob(f"{shelf}/*") if self.folder else ()
        return [f"{shelf}/{path.name}" for path in paths]

    def write(self, name: str, data: bytes) -> None:
        """Follow the last of several with `trim`."""
        if self.folder:
            path = self.folder / name
            with writing(path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data + hashlib.sha256(data).digest())

    def keep(self, name: str, data: bytes) -> None:
        """Writes and trims. A cache that cannot be written only costs the next process its time."""
        with suppress(RidgelineError):
            self.write(name, data)
            self.trim()

    def trim(self) -> None:
        """Deletes the entries that were last used longest ago, until the rest fit the limit."""
        room = self.limit_bytes
        for _, size_bytes, path in sorted(self._entries(), reverse=True):
            room -= size_bytes
            if room < 0:
                with suppress(OSError):
                    os.unlink(path)

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        shelves = self.folder.glob("*-*") if self.folder else ()
        for shelf in (each for each in shelves if _SHELF.fullmatch(each.name)):
            for folder, _, names in os.walk(shelf):
                for name in filter(_ENTRY_OR_DRAFT.fullmatch, names):
                    with suppress(OSError):
                        status = os.stat(path := os.path.join(folder, name))
                        yield status.st_mtime, status.st_size, path


@cache
def generator_digest() -> bytes:
    """Changes with any of the code that makes kernels and modules."""
    digest = hashlib.sha256()
    for name, source in _generator_sources().items():
        digest.update(f"{name}\0{source.read_text('utf-8')}\0".encode())
    return digest.digest()


def _generator_sources() -> dict[str, Path]:
    """By a name that is the same in every installation. Finding them needs no compiler."""
    sources = {}
    for layer in _GENERATOR_LAYERS.split():
        spec = find_spec(f"ridgeline.{layer}")
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for source in sorted(folder.rglob("*.py")):
            sources[f"{layer}/{source.relative_to(folder).as_posix()}"] = source
    return sources

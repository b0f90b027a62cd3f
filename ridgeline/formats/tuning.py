"""The tuning file: the fastest way found to run each dispatch. docs/tuning.md has the format."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ridgeline.files import write_atomically, writing
from ridgeline.formats.codec import Format
from ridgeline.formats.picks import Pick, migrate_picks_from_1


@dataclass(frozen=True)
class Attempt:
    """A candidate's time, or the `fault` that ruled it out."""

    pick: Pick
    time_us: float | None = None
    fault: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """The dispatch with this `key`, on one `target`, at these values of its run-time `sizes`.

    `pick` is None where nothing beat the untuned choice. `revision` is that of the kernel that won.
    """

    key: str
    sizes: tuple[int, ...] = ()
    target: str
    name: str
    device: str
    pick: Pick | None
    revision: int
    before_us: float
    after_us: float
    attempts: tuple[Attempt, ...] = ()

    @property
    def identity(self) -> tuple[str, tuple[int, ...], str]:
        return self.key, self.sizes, self.target


@dataclass(frozen=True)
class Tuning:
    entries: tuple[Tuned, ...]

    def find(self, key: str, sizes: tuple[int, ...], target: str) -> Tuned | None:
        return next(
            (entry for entry in self.entries if entry.identity == (key, sizes, target)), None
        )


NO_TUNING = Tuning(())
TUNING = Format(Tuning, [migrate_picks_from_1])


def read_tuning(path: str | os.PathLike[str]) -> Tuning:
    return TUNING.read(path, f"the tuning file {path}")


def update_tuning(path: Path, *entries: Tuned) -> Tuning:
    """Adds `entries` to what the file holds by now, and makes the file if there is none.

    A file that cannot be read is left as it is.
    """
    with _folder_lock(path):
        stored = read_tuning(path).entries if path.exists() else ()
        merged = {entry.identity: entry for entry in (*stored, *entries)}
        tuning = Tuning(tuple(merged.values()))
        if entries or not path.exists():
            text = json.dumps(TUNING.to_data(tuning), indent=1)
            write_atomically(path, f"{text}\n".encode())
    return tuning


@contextmanager
def _folder_lock(path: Path) -> Iterator[None]:
    """Each update replaces the file, so a lock on the file itself would hold nobody back."""
    with writing(path):
        folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)

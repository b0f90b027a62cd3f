"""The measurement records: what a survey found on one card. docs/tuning.md has the format."""

import gzip
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ridgeline.errors import RidgelineError
from ridgeline.files import read_bytes, write_atomically
from ridgeline.formats.codec import Format
from ridgeline.formats.pack import Task
from ridgeline.formats.picks import Pick, migrate_picks_from_1
from ridgeline.formats.results import Setting, Trial


@dataclass(frozen=True, kw_only=True)
class Surveyed:
    """One problem. `picks` are positions among the records' picks, and `times_ns` is theirs.

    `again_ns` has the finalists' second times, and 0 for the others. `faults` says what was the
    matter with each pick that has no time.
    """

    operator: str
    parameters: Mapping[str, int | str]
    picks: tuple[int, ...]
    times_ns: tuple[int, ...]
    again_ns: tuple[int, ...]
    faults: Mapping[str, str] = field(default_factory=dict)
    is_cold: bool = False

    @staticmethod
    def of(task: Task, trials: Sequence[Trial]) -> "Surveyed":
        timed = [trial for trial in trials if trial.time_us]
        return Surveyed(
            operator=str(task.operator),
            parameters=task.parameters,
            picks=tuple(trial.candidate for trial in timed),
            times_ns=tuple(round(1000 * (trial.time_us or 0)) for trial in timed),
            again_ns=tuple(round(1000 * (trial.again_us or 0)) for trial in timed),
            faults={str(trial.candidate): trial.detail for trial in trials if trial.detail},
            is_cold=task.is_cold,
        )


@dataclass(frozen=True)
class Records:
    setting: Setting
    picks: tuple[Pick, ...]
    problems: tuple[Surveyed, ...]

    def continues_as(self, setting: Setting, picks: Sequence[Pick]) -> bool:
        """Whether a survey of `picks` in this `setting` measures the same thing."""
        return (self.setting.device, self.picks) == (setting.device, tuple(picks))


RECORDS = Format(Records, [migrate_picks_from_1])


def write_records(found: Records, path: str | os.PathLike[str]) -> None:
    text = RECORDS.to_json(found)
    for start in ('{"kernel":', '{"operator":'):
        text = text.replace(start, f"\n{start}")
    data = f"{text}\n".encode()
    write_atomically(path, gzip.compress(data, mtime=0) if _is_compressed(path) else data)


def read_records(path: str | os.PathLike[str]) -> Records:
    what = f"the records file {path}"
    data = read_bytes(path, what)
    try:
        found = RECORDS.parse(gzip.decompress(data) if _is_compressed(path) else data, what)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise RidgelineError(f"{what} is damaged: {error}") from None
    for number, surveyed in enumerate(found.problems):
        lengths = {len(surveyed.picks), len(surveyed.times_ns), len(surveyed.again_ns)}
        is_known = all(0 <= pick < len(found.picks) for pick in surveyed.picks)
        if len(lengths) > 1 or not is_known or min(surveyed.times_ns, default=1) <= 0:
            raise RidgelineError(f"{what} is damaged: the lists of problem {number} do not fit")
    return found


def _is_compressed(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith(".gz")

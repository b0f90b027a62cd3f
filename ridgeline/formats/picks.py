"""Schedules as they are stored: settings, under names that do not follow the Python fields'."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from ridgeline.errors import Declined

Settings: TypeAlias = Mapping[str, bool | int | float | str]
Schedule = TypeVar("Schedule")

# By kernel, the settings that format 1 of the tuning file, pack, records and ranker spelled
# otherwise. None stands for one that is gone, and was 0 in every schedule that the tuner had.
RENAMED_AFTER_FORMAT_1: Mapping[str, Mapping[str, str | None]] = {
    "hopper_gemm": {"alternate": "ping_pong", "resident": "occupancy"},
    "elementwise": {"lanes": "vector_width"},
    "reduction": {"team": "threads_per_row", "lanes": "vector_width", "resident": "in_registers"},
    "reorder": {"resident": "occupancy", "threads_per_segment": None},
}


@dataclass(frozen=True)
class Pick:
    """A kernel family and one of its schedules, or IREE's own code, which has no schedule."""

    kernel: str
    schedule: Settings = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.kernel, frozenset(self.schedule.items())))

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.schedule.items())
        return " ".join([self.kernel, *settings])


def setting(stored_as: str, default: object = dataclasses.MISSING) -> Any:
    """A field of a schedule. A new one needs the default that older schedules behaved as."""
    return field(default=default, metadata={"stored_as": stored_as})


def settings_of(schedule: Any) -> Settings:
    return {name: getattr(schedule, own) for name, own in _field_names(type(schedule)).items()}


def unusual_settings_of(schedule: Any) -> Settings:
    """Those that do not have their defaults."""
    values = ((each, getattr(schedule, each.name)) for each in dataclasses.fields(schedule))
    return {each.metadata["stored_as"]: value for each, value in values if value != each.default}


def schedule_of(kind: type[Schedule], settings: Settings) -> Schedule:
    names = _field_names(kind)
    if unknown := settings.keys() - names.keys():
        raise Declined(f"its schedule has the unknown setting {min(unknown)}")
    try:
        return kind(**{names[name]: value for name, value in settings.items()})
    except TypeError:
        missing = ", ".join(name for name in names if name not in settings)
        raise Declined(f"its schedule lacks some of {missing}") from None


def migrate_picks_from_1(data: Any) -> None:
    """Respells every pick, wherever it is in `data`."""
    match data:
        case {"kernel": str(kernel), "schedule": dict(settings)}:
            renamed = RENAMED_AFTER_FORMAT_1.get(kernel, {})
            data["schedule"] = {
                new: value for old, value in settings.items() if (new := renamed.get(old, old))
            }
        case dict() | list():
            for item in data.values() if isinstance(data, dict) else data:
                migrate_picks_from_1(item)


def _field_names(kind: Any) -> dict[str, str]:
    return {each.metadata["stored_as"]: each.name for each in dataclasses.fields(kind)}

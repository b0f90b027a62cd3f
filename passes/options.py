"""What the user can ask of the passes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ridgeline.formats.picks import Pick
from ridgeline.formats.report import called_name
from ridgeline.formats.tuning import NO_TUNING, Tuning
from ridgeline.kernels.families.family import Family
from ridgeline.ranker import SHIPPED
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Options:
    """`shapes` holds the `--ridge-shape` values as typed. `denied` names kernels, by their launch
    or by their family, that failed to compile and must be left to IREE. `pins` gives, by
    function, the kernel and schedule that the tuner wants to measure. Only a pin can choose one of
    the `extra_families`."""

    target: Target
    kernels: bool = True
    dynamic_size: int = 1024
    shapes: tuple[str, ...] = ()
    allow_tf32: bool = False
    ranker: Path | None = SHIPPED
    tuning: Tuning = NO_TUNING
    denied: frozenset[str] = frozenset()
    pins: Mapping[str, Pick] = field(default_factory=dict, hash=False)
    extra_families: tuple[Family[Any, Any], ...] = ()

    def pin_of(self, function: str) -> Pick | None:
        return self.pins.get(called_name(function))

"""The window family, and its schedules."""

from collections.abc import Sequence
from itertools import product as combinations

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Family, Launch, Request
from ridgeline.kernels.families.sliding import PADDING_FORM
from ridgeline.kernels.families.window.estimates import (
    ESTIMATOR,
    FILTERS_ESTIMATOR,
    window_features,
)
from ridgeline.kernels.families.window.generator import window_launch
from ridgeline.kernels.families.window.problem import WindowProblem, recognize
from ridgeline.kernels.families.window.schedule import Tiling, WindowSchedule, widest_run
from ridgeline.targets.gpus import Target

_THREADS = 128
_ROWS, _COLUMNS = (1, 2, 4), (1, 2, 4, 7, 8, 16)


class SlidingWindow(Family[WindowProblem, WindowSchedule]):
    name = "window"
    schedule_type = WindowSchedule
    forms = (PADDING_FORM,)

    def match(self, dispatch: Dispatch, request: Request) -> WindowProblem | None:
        return recognize(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Later work joins the epilogue. Earlier work would be repeated for each tile."""
        return _slides(producer) and consumer.is_parallel

    def schedules(self, problem: WindowProblem, target: Target) -> list[WindowSchedule]:
        widest, sliding = widest_run(problem), len(problem.sliding_axes)
        widths = sorted({max(widest >> halvings, 1) for halvings in range(3)}, reverse=True)
        settings = combinations(widths, _ROWS, _COLUMNS, range(min(sliding, 2), -1, -1))
        found = (WindowSchedule(_THREADS, *each) for each in settings)
        return [
            s
            for s in found
            # Rows share pixels only where their taps are unrolled, and so do columns.
            if (s.rows > 1) <= (s.unrolled_axes > 1) and (s.columns > 1) <= s.unrolled_axes
            if not Tiling(problem, s).why_illegal()
        ]

    def launches(
        self, problem: WindowProblem, schedule: WindowSchedule, target: Target
    ) -> Sequence[Launch]:
        tiling = Tiling(problem, schedule)
        if rule := tiling.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")
        return [window_launch(tiling, target)]

    def features(
        self, problem: WindowProblem, schedules: Sequence[WindowSchedule], request: Request
    ) -> Features:
        return window_features(problem, schedules, request)

    def estimator(self, problem: WindowProblem) -> Estimator:
        return FILTERS_ESTIMATOR if problem.shares_pixels else ESTIMATOR


def _slides(dispatch: Dispatch) -> bool:
    return any(access.has_window for nest in dispatch.nests for access in nest.inputs)


WINDOW = SlidingWindow()

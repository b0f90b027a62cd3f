"""The tuner's steps that need the GPU: it verifies, times and records a pack's candidates."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import Manifest, Pack, Task
from ridgeline.formats.picks import Pick
from ridgeline.formats.records import Records, Surveyed, read_records, write_records
from ridgeline.formats.results import Trial, winner
from ridgeline.formats.tuning import Attempt, Tuned, update_tuning
from ridgeline.measure.operators import problem_of
from ridgeline.measure.runner import RunOptions
from ridgeline.measure.session import Session

# A smaller gain is within the noise of timing.
_LEAST_GAIN = 1.02
_PROBLEMS_PER_SAVE = 10


def settles(entry: Tuned, picks: Sequence[Pick], revisions: Mapping[str, int]) -> bool:
    """Whether an earlier run tried all of `picks`, as they are today, against the same first."""
    tried = [attempt.pick for attempt in entry.attempts]
    is_current = entry.revision == revisions.get((entry.pick or picks[0]).kernel)
    return is_current and tried[:1] == [picks[0]] and set(picks) <= set(tried)


def tune(pack: Pack, options: RunOptions, path: Path) -> Iterator[tuple[Task, Tuned | str]]:
    """Yields each task's entry once it is in the file at `path`, or why there is none."""
    if not pack.manifest.tasks:
        return
    with Session(pack, options) as session:
        for task in pack.manifest.tasks:
            outcome = decide(pack.manifest, task, session.measure(task), session.setting.device)
            if isinstance(outcome, Tuned):
                update_tuning(path, outcome)
            yield task, outcome


def survey_tasks(pack: Pack, options: RunOptions) -> Sequence[Task]:
    """Each problem once, where the `options` fix the state of the cache."""
    if (is_cold := options.cold_l2) is None:
        return pack.manifest.tasks
    return [*{t.name: replace(t, is_cold=is_cold) for t in pack.manifest.tasks}.values()]


def survey(pack: Pack, options: RunOptions, path: Path) -> Generator[Surveyed, None, None]:
    """Yields each problem that the records at `path` hold or gain, and saves them as it goes."""
    picks = tuple(candidate.pick for candidate in pack.manifest.candidates)
    earlier = read_records(path) if path.exists() else None
    with Session(pack, options) as session:
        if earlier and not earlier.continues_as(session.setting, picks):
            raise RidgelineError(f"{path} holds the records of another card or of other schedules")
        done = list(earlier.problems if earlier else ())
        yield from tuple(done)
        known = {(problem_of(each), each.is_cold) for each in done}
        try:
            for task in survey_tasks(pack, options):
                if (problem_of(task), task.is_cold) not in known:
                    done.append(Surveyed.of(task, session.measure(task)))
                    if len(done) % _PROBLEMS_PER_SAVE == 0:
                        write_records(Records(session.setting, picks, tuple(done)), path)
                    yield done[-1]
        finally:
            write_records(Records(session.setting, picks, tuple(done)), path)


def decide(manifest: Manifest, task: Task, trials: Sequence[Trial], device: str) -> Tuned | str:
    """The winner has to beat the untuned choice a second time, when luck no longer picks it."""
    untuned, best = trials[0], winner(trials)
    if not (untuned.again_us and best and best.again_us):
        return f"the untuned choice did not run: {untuned.detail}"
    is_better = best.again_us * _LEAST_GAIN < untuned.again_us
    chosen = manifest.candidates[(best if is_better else untuned).candidate]
    return Tuned(
        key=task.key,
        sizes=task.sizes,
        target=manifest.target,
        name=task.name,
        device=device,
        pick=chosen.pick if is_better else None,
        revision=chosen.revision,
        before_us=untuned.again_us,
        after_us=best.again_us if is_better else untuned.again_us,
        attempts=tuple(
            Attempt(manifest.candidates[t.candidate].pick, t.time_us, t.detail) for t in trials
        ),
    )

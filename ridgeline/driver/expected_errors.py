"""Checks a run's errors against the `expected-error` comments of its source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ridgeline.driver.sources import Source
from ridgeline.errors import CompileError

_COMMENT = re.compile(r"expected-error(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}")
_PLACE = re.compile(r":(\d+):\d+: ")


@dataclass(frozen=True)
class _Expectation:
    line: int | None
    text: str
    pattern: str

    def is_met_by(self, error: str) -> bool:
        place = _PLACE.search(error)
        line = int(place[1]) if place else None
        return line == self.line and re.search(self.pattern, error) is not None


def verify_errors(source: Source, errors: Sequence[str]) -> None:
    """Raises unless `errors`, each `file:line:column: message`, are just those expected."""
    unexpected, problems = list(errors), []
    for expectation in _expectations(source.text().split("\n")):
        if error := next(filter(expectation.is_met_by, unexpected), None):
            unexpected.remove(error)
        else:
            place = f"{source.name}:{expectation.line or 0}"
            problems.append(f'{place}: expected error "{expectation.text}" was not produced')
    problems += (f"unexpected error: {error}" for error in unexpected)
    if problems:
        raise CompileError("\n".join(problems))


def _expectations(lines: list[str]) -> Iterator[_Expectation]:
    comments = {n: match for n, line in enumerate(lines, 1) if (match := _COMMENT.search(line))}
    for number, comment in comments.items():
        is_regex, where, text = comment.groups()
        if where in ("above", "below"):
            line = number
            while line in comments:
                line += 1 if where == "below" else -1
        elif where != "unknown":
            line = number + int(where or 0)
        # In the `-re` form, every second piece is a regular expression.
        pieces = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
        pattern = "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(pieces))
        yield _Expectation(None if where == "unknown" else line, text, pattern)

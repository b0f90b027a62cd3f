"""Reads an operator's shapes from a CSV file, as people and spreadsheets write them."""

import csv
import dataclasses
import io
import re
from decimal import Decimal
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.files import as_text, read_bytes
from ridgeline.measure.operators.operator import Operator, Parameters

_DELIMITERS = ",;\t|"
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'\u2019_\s])\d{3}(\1\d{3})*|[1-9]\d{0,2}(\.\d{3}){2,}")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_CUT_OFF = re.compile(r"0\d\d")
_WHOLE = re.compile(r"\+?\d+([.,]\d+)?([eE]\+?\d{1,2})?")
_COMMENT = re.compile(r"#+(\s|$)")
_ANSWERS = {"": 0, "false": 0, "no": 0, "none": 0, "true": 1, "yes": 1}


def read_shape_file(path: Path, operator: type[Operator]) -> list[Parameters]:
    """The header names the operator's sizes, and any of its other parameters."""
    data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        raise RidgelineError(f"{path} is a workbook or an archive; save it as CSV")
    text = as_text(data)
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for position, (line, cells) in enumerate(rows):
            if set(operator.sizes) <= {cell.lower() for cell in cells}:
                return _read_table(path, operator, line, cells, rows[position + 1 :])
    columns = ", ".join(size.upper() for size in operator.sizes)
    raise RidgelineError(f"{path} has no header row with the columns {columns}")


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row that says something, with its line number."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise RidgelineError(f"{path}:{reader.line_num}: not a CSV file: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells) and not _COMMENT.match(cells[0])]


def _read_table(
    path: Path,
    operator: type[Operator],
    header_line: int,
    header: list[str],
    rows: list[tuple[int, list[str]]],
) -> list[Parameters]:
    names = [cell.lower() for cell in header]
    for field in dataclasses.fields(operator):
        if names.count(field.name) > 1:
            raise RidgelineError(f"{path}:{header_line}: there are two {field.name} columns")
    problems = []
    for line, cells in rows:
        if cells == header:
            continue
        try:
            if any(cells[len(names) :]):
                raise RidgelineError("more cells than columns; quote a number such as 4,096")
            problems.append(_read_row(operator, dict(zip(names, cells, strict=False))))
        except RidgelineError as error:
            raise RidgelineError(f"{path}:{line}: {error}") from None
    if not problems:
        raise RidgelineError(f"{path} has a header but no shapes")
    return problems


def _read_row(operator: type[Operator], cells: dict[str, str]) -> Parameters:
    parameters: dict[str, int | str] = {}
    for field in dataclasses.fields(operator):
        if cell := cells.get(field.name):
            is_number = isinstance(field.default, int)
            parameters[field.name] = _whole_number(field.name, cell) if is_number else cell
        elif field.name in operator.sizes:
            raise RidgelineError(f"{field.name} is empty")
        elif field.name == "epilogue" and _has_bias(cells.get("bias", "")):
            parameters[field.name] = "bias"
    operator.of(parameters)
    return parameters


def _has_bias(cell: str) -> bool:
    """TritonBench's files have a column for this, which holds the bias's length or nothing."""
    answer = str(_ANSWERS.get(cell.lower(), _whole_number("bias", cell)))
    if not answer.isdecimal():
        raise RidgelineError(f"bias must be a length, yes, no or empty, not {cell!r}")
    return answer != "0"


def _whole_number(name: str, cell: str) -> int | str:
    """What is not a number is passed on, for the operator to refuse."""
    if _GROUPED.fullmatch(cell):
        return re.sub(r"\D", "", cell)
    if _CUT_OFF.fullmatch(cell):
        raise RidgelineError(
            f"{name} is {cell}, which looks like the end of a number; quote one such as 4,096"
        )
    if _AMBIGUOUS.fullmatch(cell):
        raise RidgelineError(f"{name} is {cell}, which is ambiguous; write it without the point")
    if _WHOLE.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        if number == number.to_integral_value():
            return f"{number.to_integral_value():f}"
    return cell

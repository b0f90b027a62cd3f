"""Checks a call's sizes against what its kernels were compiled to assume."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline.errors import RidgelineError
from ridgeline.formats.manifest import Manifest
from ridgeline.formats.report import Signature, called_name
from ridgeline.ir.sizes import Symbol, input_symbol_name
from ridgeline.ir.valuation import Valuation
from ridgeline.runtime.arguments import Sizes, is_tensor, read_scalar

_SIZE_TYPES = ("index", "i32", "i64")


class Assumptions:
    """A function's equal dimensions, and the bounds and divisors of its kernels' symbols."""

    def __init__(self, manifest: Manifest, signature: Signature) -> None:
        self._signature = signature
        self._equal_dims = [
            dims for dims in manifest.equal_dims if called_name(dims.function) == signature.name
        ]
        assumed = manifest.assumptions.get(signature.name, ())
        self._symbols = [symbol for each in assumed for symbol in each.symbols]

    def check(self, sizes: Sequence[Sizes]) -> None:
        given = dict(self._input_values(sizes))
        call = f"this call of {self._signature.name}"
        for dims in self._equal_dims:
            left, right = given.get(dims.left), given.get(dims.right)
            if left != right and None not in (left, right):
                raise RidgelineError(
                    f"{call} makes {dims.left} {left} and {dims.right} {right}, "
                    "but the program assumes that they are equal"
                )
        for symbol in self._symbols:
            if (value := _value(symbol, given)) is not None:
                # A derived value's own name would mean nothing to the caller.
                name = symbol.name if symbol.formula is None else str(symbol.formula)
                assumed = replace(symbol, name=name, formula=None)
                Valuation(0, {name: value}).check([assumed], call)

    def _input_values(self, sizes: Sequence[Sizes]) -> Iterator[tuple[str, int]]:
        for position, (declared, own) in enumerate(zip(self._signature.inputs, sizes, strict=True)):
            if is_tensor(declared):
                for axis, extent in enumerate(own):
                    yield input_symbol_name(position, axis), extent
            elif declared.dtype in _SIZE_TYPES:
                yield input_symbol_name(position, None), int(read_scalar(own[0], declared))


def _value(symbol: Symbol, given: dict[str, int]) -> int | None:
    """None where it depends on more than the inputs' sizes, such as a tensor's contents."""
    if (formula := symbol.exact_formula) is None:
        return given.get(symbol.name)
    values = {s: value for s in formula.symbols if (value := _value(s, given)) is not None}
    is_known = len(values) == len(formula.symbols)
    return formula.evaluate(values.__getitem__) if is_known else None

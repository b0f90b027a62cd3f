"""Writes an operator's MLIR function. Dimensions are letters, as in an einsum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline.errors import RidgelineError
from ridgeline.ir.arrays import spell_shape
from ridgeline.ir.dtypes import DType

STATIC = "none"
DYNAMIC_MEANING = "sizes known only at run time: none, all, or their letters"
_EVERY_SIZE = "all"


@dataclass(frozen=True)
class Value:
    name: str
    dimensions: str
    dtype: DType
    type: str


def dynamic_letters(dynamic: str, letters: str) -> str:
    """Reads an operator's `dynamic` parameter: `none`, `all` or some of its `letters`."""
    chosen = {STATIC: "", _EVERY_SIZE: letters}.get(dynamic, dynamic)
    if not set(chosen) <= set(letters):
        raise RidgelineError(
            f"dynamic must be {STATIC}, {_EVERY_SIZE} or letters out of {letters}, not {dynamic!r}"
        )
    return chosen


class Function:
    """A dynamic size leaves no trace in the text, so all its values share one program.

    `promises` has the values that dynamic sizes may take, for the compiler to rely on.
    """

    def __init__(
        self, sizes: Mapping[str, int], dynamic: str, promises: Mapping[str, range] | None = None
    ) -> None:
        self._promises = promises or {}
        self._promised: dict[str, str] = {}
        self._sizes = {letter: None if letter in dynamic else n for letter, n in sizes.items()}
        self._arguments: list[Value] = []
        self._lines: list[str] = []

    def argument(self, dimensions: str, dtype: DType) -> Value:
        value = self._tensor(f"%arg{len(self._arguments)}", dimensions, dtype)
        self._arguments.append(value)
        if not self._promises:
            return value
        sizes = ", ".join(self._promise(d) for d in dimensions if self._sizes[d] is None)
        return self.update(value, f"flow.tensor.tie_shape {value.name} : {value.type}{{{sizes}}}")

    def emit(self, op: str) -> str:
        """Adds an op with one result, and gives that result's name."""
        name = f"%{len(self._lines)}"
        self._lines.append(f"{name} = {op}")
        return name

    def size(self, letter: str) -> str:
        """The size of a dimension, as an `index`."""
        if letter in self._promised:
            return self._promised[letter]
        owner = next(value for value in self._arguments if letter in value.dimensions)
        axis = self.emit(f"arith.constant {owner.dimensions.index(letter)} : index")
        return self.emit(f"tensor.dim {owner.name}, {axis} : {owner.type}")

    def empty(self, dimensions: str, dtype: DType) -> Value:
        sizes = ", ".join(self.size(d) for d in dimensions if self._sizes[d] is None)
        shaped = self._tensor("", dimensions, dtype)
        return self.update(shaped, f"tensor.empty({sizes}) : {shaped.type}")

    def zeros(self, dimensions: str, dtype: DType) -> Value:
        return self.filled(dimensions, dtype, "0.0" if dtype.is_float else "0")

    def filled(self, dimensions: str, dtype: DType, literal: str) -> Value:
        number = self.emit(f"arith.constant {literal} : {dtype}")
        empty = self.empty(dimensions, dtype)
        operands = f"ins({number} : {dtype}) outs({empty.name} : {empty.type})"
        return self.update(empty, f"linalg.fill {operands} -> {empty.type}")

    def generic(self, inputs: Sequence[Value], init: Value, body: Sequence[str]) -> Value:
        """Reduces over the dimensions that `init` lacks.

        `body` reads `%in0`, `%in1`, ... and `%out`. What its last line defines is yielded.
        """
        yielded = body[-1].split()[0] if body else "%in0"
        return self.generic_results(inputs, {yielded: init}, body)[0]

    def generic_results(
        self, inputs: Sequence[Value], results: Mapping[str, Value], body: Sequence[str]
    ) -> list[Value]:
        """`results` has an init for each value to yield, which is `%out`, `%out1`, ..."""
        inits = list(results.values())
        loops = dict.fromkeys("".join(value.dimensions for value in (*inits, *inputs)))
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(value.dimensions)})>"
            for value in (*inputs, *inits)
        )
        kinds = ", ".join(
            '"parallel"' if d in inits[0].dimensions else '"reduction"' for d in loops
        )
        elements = [f"%in{position}: {value.dtype}" for position, value in enumerate(inputs)]
        elements += [f"%out{position or ''}: {init.dtype}" for position, init in enumerate(inits)]
        block = [
            f"^bb0({', '.join(elements)}):",
            *(f"  {line}" for line in body),
            f"  linalg.yield {', '.join(results)} : {', '.join(str(i.dtype) for i in inits)}",
        ]
        op = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        return self.with_region(op, inputs, inits, block, "({})")

    def with_region(
        self,
        op: str,
        inputs: Sequence[Value],
        inits: Sequence[Value],
        block: Sequence[str],
        types: str = "{}",
    ) -> list[Value]:
        """Adds an op with a result for each of its `inits`. `types` is how it spells those."""
        lines = [
            op,
            f"  {f'ins({_typed(inputs)}) ' if inputs else ''}outs({_typed(inits)}) {{",
            *block,
            f"}} -> {types.format(', '.join(init.type for init in inits))}",
        ]
        names = [f"%r{len(self._lines)}_{position}" for position in range(len(inits))]
        self._lines.append(f"{', '.join(names)} = " + "\n  ".join(lines))
        return [replace(init, name=name) for init, name in zip(inits, names, strict=True)]

    def leading(self, value: Value, letter: str, count: int) -> Value:
        """Up to the first `count` elements along a dimension."""
        shape = {d: self._sizes[d] for d in value.dimensions}
        sizes = {d: self.size(d) if n is None else str(n) for d, n in shape.items()}
        if (length := shape[letter]) is None:
            most = self.emit(f"arith.constant {count} : index")
            sizes[letter] = self.emit(f"arith.minsi {sizes[letter]}, {most} : index")
        else:
            shape[letter] = min(length, count)
            sizes[letter] = str(shape[letter])
        part = replace(value, type=f"tensor<{spell_shape([*shape.values()], value.dtype)}>")
        window = f"{[0] * len(shape)} [{', '.join(sizes.values())}] {[1] * len(shape)}"
        types = f"{value.type} to {part.type}"
        return self.update(part, f"tensor.extract_slice {value.name}{window} : {types}")

    def collapsed(self, value: Value, parts: Mapping[str, int]) -> Value:
        """Each new dimension is so many of the next old ones."""
        axes = iter(range(len(value.dimensions)))
        groups = [[next(axes) for _ in range(count)] for count in parts.values()]
        shaped = self._tensor("", "".join(parts), value.dtype)
        types = f"{value.type} into {shaped.type}"
        return self.update(shaped, f"tensor.collapse_shape {value.name} {groups} : {types}")

    def update(self, like: Value, op: str) -> Value:
        """Adds an op whose result has the type of `like`."""
        return Value(self.emit(op), like.dimensions, like.dtype, like.type)

    def finish(self, name: str, *results: Value) -> str:
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self._arguments)
        types = ", ".join(value.type for value in results)
        body = "\n  ".join([*self._lines, f"return {_typed(results)}"])
        return f"func.func @{name}({arguments}) -> ({types}) {{\n  {body}\n}}\n"

    def _promise(self, letter: str) -> str:
        if letter not in self._promised:
            values = self._promises[letter]
            facts = f"umin = {values[0]}, umax = {values[-1]}, udiv = {values.step}"
            op = f"util.assume.int {self.size(letter)}<{facts}> : index"
            self._promised[letter] = self.emit(op)
        return self._promised[letter]

    def _tensor(self, name: str, dimensions: str, dtype: DType) -> Value:
        shape = [self._sizes[letter] for letter in dimensions]
        return Value(name, dimensions, dtype, f"tensor<{spell_shape(shape, dtype)}>")


def convert(result: str, value: str, source: DType, target: DType) -> str:
    """A line of a body that widens or narrows `value`. Integers are signed."""
    if source == target:
        op = "bitcast"
    elif source.is_float:
        op = "extf" if source.bits < target.bits else "truncf"
    else:
        op = "extsi" if source.bits < target.bits else "trunci"
    return f"{result} = arith.{op} {value} : {source} to {target}"


def _typed(values: Sequence[Value]) -> str:
    return f"{', '.join(v.name for v in values)} : {', '.join(v.type for v in values)}"

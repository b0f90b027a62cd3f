"""Element types, under their MLIR spelling."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

Kind = Literal["float", "integer", "index", "other"]


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. Integers are signless: the op says how to read them.

    There is one object for each, which `dtype` gives, so that they compare and hash by identity.
    """

    name: str
    kind: Kind
    bits: int

    @property
    def bytes(self) -> int:
        """What one unpacked element occupies; an `i1` takes a whole byte."""
        return -(-self.bits // 8)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


@cache
def dtype(name: str) -> DType:
    """The type that MLIR spells `name`. One that is not a number has kind `other`."""
    if name == "index":
        return DType(name, "index", 64)
    if match := re.fullmatch(r"[su]?i(\d+)", name):
        return DType(name, "integer", int(match[1]))
    if match := re.fullmatch(r"[bt]?f(\d+)(E\w+)?", name):
        return DType(name, "float", int(match[1]))
    if match := re.fullmatch(r"complex<(.+)>", name):
        return DType(name, "other", 2 * dtype(match[1]).bits)
    return DType(name, "other", 64)


I1, I8, I16, I32, I64 = map(dtype, ("i1", "i8", "i16", "i32", "i64"))
F16, BF16, F32, F64 = map(dtype, ("f16", "bf16", "f32", "f64"))
F8E4M3, F8E5M2 = map(dtype, ("f8E4M3FN", "f8E5M2"))
FP8 = frozenset({F8E4M3, F8E5M2, *map(dtype, ("f8E4M3FNUZ", "f8E5M2FNUZ"))})
INDEX = dtype("index")

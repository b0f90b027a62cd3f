"""One dispatch site as plain data: what it loads, computes and stores.

Costing, naming, matching and kernel generation all work from this IR. Its sizes are formulas
of the host's symbols, so a size that arrives as three arguments is one `Size` here.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import count
from typing import Literal, TypeAlias, TypeGuard

from ridgeline.ir.bodies import Body, Extract, ScalarArgument
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size, Symbol, product, size

Shape: TypeAlias = tuple[Size, ...]

# The names of the `Opaque` ops that work along the axis in their attribute `dimension`.
SCAN, SORT = "iree_linalg_ext.scan", "iree_linalg_ext.sort"
TOP_K = ("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
SCATTER = "iree_linalg_ext.scatter"
# The attribute by which a program promises that a scan's body is associative.
ASSOCIATIVE = "ridge.associative"


@dataclass(frozen=True)
class Buffer:
    """A dense row-major tensor in device memory. `id` is its position among the arguments.

    A buffer that a kernel adds has a negative `id`: it is scratch, or a constant with `contents`.
    """

    id: int
    dtype: DType
    shape: Shape
    access: Literal["readonly", "writeonly", "readwrite"]
    contents: bytes | None = None

    @property
    def elements(self) -> Size:
        return product(self.shape)

    def whole(self) -> "View":
        return View(self, size(0), self.shape, row_major_strides(self.shape))


@dataclass(frozen=True)
class View:
    """A strided window on a buffer. `offset` and `strides` count elements."""

    buffer: Buffer
    offset: Size
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def is_dense(self) -> bool:
        """Whether it is the whole buffer in its own order, under any shape."""
        steps = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        is_in_order = all(extent == 1 or stride == dense for extent, stride, dense in steps)
        return is_in_order and self.offset == 0 and product(self.shape) == self.buffer.elements


@dataclass(frozen=True)
class Tensor:
    """A value inside the dispatch. `id` is unique there."""

    id: int
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Access:
    """A tensor under an indexing map: one formula of `loop_symbol`s for each of its dimensions."""

    tensor: Tensor
    indices: tuple[Size, ...]

    @cached_property
    def loops(self) -> tuple[int | None, ...]:
        """For each dimension, the loop that is its index, or None where it is anything else."""
        return tuple(map(as_loop, self.indices))

    @property
    def has_window(self) -> bool:
        """Whether several loops move it along one dimension."""
        compound = (i for i, loop in zip(self.indices, self.loops, strict=True) if loop is None)
        return any(len(index_loops(index)) > 1 for index in compound)


@dataclass(frozen=True)
class Load:
    result: Tensor
    view: View


@dataclass(frozen=True)
class Store:
    value: Tensor
    view: View


@dataclass(frozen=True)
class Empty:
    result: Tensor


@dataclass(frozen=True)
class ConstantTensor:
    """An inlined constant: its elements' little-endian bytes, row-major, a byte for each `i1`."""

    result: Tensor
    data: bytes


@dataclass(frozen=True)
class LoopNest:
    """A structured linalg op, named or generic. Result `i` starts as `inits[i]`.

    Scalar operands are part of the body. A splat constant reads as a `linalg.fill`.
    """

    name: str
    extents: Shape
    reduction_loops: frozenset[int]
    inputs: tuple[Access, ...]
    inits: tuple[Access, ...]
    results: tuple[Tensor, ...]
    body: Body


@dataclass(frozen=True)
class Softmax:
    result: Tensor
    input: Tensor
    axis: int


@dataclass(frozen=True)
class Opaque:
    """Any other op on tensors, such as attention, sort or scatter.

    `maps` (one for each operand) and `body` are present where the op has them. `sizes` are its
    `index` operands. `unread` describes each part of it that these fields cannot hold.

    A sort of which only leading slices are used has those as its results, and so is a top-k.
    """

    name: str
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    attributes: tuple[tuple[str, int | str | tuple[int, ...]], ...] = ()
    maps: tuple[tuple[Size, ...], ...] = ()
    body: Body | None = None
    sizes: Shape = ()
    unread: tuple[str, ...] = ()


Op: TypeAlias = Load | Store | Empty | ConstantTensor | LoopNest | Softmax | Opaque


@dataclass(frozen=True)
class Dispatch:
    """`ops` are in program order. `symbols` are all that its sizes mention, sorted by name.

    `unsupported_reason` says why no kernel may replace it at all, such as an encoded tensor.
    `overlapped` are the buffers that it reads and that may be the memory of one that it updates.
    """

    buffers: tuple[Buffer, ...]
    scalars: tuple[ScalarArgument, ...]
    symbols: tuple[Symbol, ...]
    ops: tuple[Op, ...]
    unsupported_reason: str | None = None
    overlapped: frozenset[int] = frozenset()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.buffers, self.ops))

    @property
    def stores(self) -> list[Store]:
        return [op for op in self.ops if isinstance(op, Store)]

    @property
    def nests(self) -> list[LoopNest]:
        return [op for op in self.ops if isinstance(op, LoopNest)]

    @property
    def is_copy(self) -> bool:
        return [type(op) for op in self.ops] == [Load, Store]

    @property
    def reduces(self) -> bool:
        return self.first_reduction is not None

    @property
    def scans_or_sorts(self) -> bool:
        return any(isinstance(op, Opaque) and op.name in (SCAN, SORT, *TOP_K) for op in self.ops)

    @property
    def first_reduction(self) -> LoopNest | Softmax | None:
        return next(filter(is_reduction, self.ops), None)

    @property
    def is_parallel(self) -> bool:
        is_known = not any(isinstance(op, Opaque) for op in self.ops)
        return is_known and bool(self.stores) and not self.reduces

    @property
    def has_product(self) -> bool:
        """Whether it reduces over several tensors at once, as a contraction does."""
        return any(nest.reduction_loops and len(nest.inputs) > 1 for nest in self.nests)

    def producer(self, tensor_id: int) -> Op:
        return self._definitions[tensor_id][0]

    def tensor(self, tensor_id: int) -> Tensor:
        return self._definitions[tensor_id][1]

    @cached_property
    def _definitions(self) -> dict[int, tuple[Op, Tensor]]:
        return {tensor.id: (op, tensor) for op in self.ops for tensor in results_of(op)}


def is_reduction(op: Op) -> TypeGuard[LoopNest | Softmax]:
    return isinstance(op, Softmax) or (isinstance(op, LoopNest) and bool(op.reduction_loops))


def results_of(op: Op) -> tuple[Tensor, ...]:
    if isinstance(op, LoopNest | Opaque):
        return op.results
    return () if isinstance(op, Store) else (op.result,)


def operands_of(op: Op) -> list[int]:
    """The ids of the tensors that `op` takes, with those that its body extracts from."""
    match op:
        case LoopNest():
            tensors = [access.tensor for access in op.inputs + op.inits]
        case Opaque():
            tensors = list(op.operands)
        case Softmax():
            return [op.input.id]
        case Store():
            return [op.value.id]
        case _:
            return []
    steps = op.body.steps if op.body else ()
    extracted = [step.tensor_id for step in steps if isinstance(step, Extract)]
    return [tensor.id for tensor in tensors] + extracted


def live_ops(ops: Sequence[Op], kept: Iterable[int] = ()) -> tuple[Op, ...]:
    """`ops` without those that neither a store nor one of the tensors in `kept` needs."""
    live, needed = [], set(kept)
    for op in reversed(ops):
        results = results_of(op)
        if not results or any(result.id in needed for result in results):
            live.append(op)
            needed.update(operands_of(op))
    return tuple(reversed(live))


def generated(result: Tensor, spare_id: int, body: Body, *inputs: Access) -> list[Op]:
    """The ops that compute each element of `result` by `body`, with a loop for each axis."""
    empty = Tensor(spare_id, result.dtype, result.shape)
    init = Access(empty, tuple(size(loop_symbol(loop)) for loop in range(len(result.shape))))
    nest = LoopNest("linalg.generic", result.shape, frozenset(), inputs, (init,), (result,), body)
    return [Empty(empty), nest]


def unused_ids(dispatch: Dispatch) -> Iterator[int]:
    return count(max(tensor.id for op in dispatch.ops for tensor in results_of(op)) + 1)


@lru_cache(maxsize=4096)
def row_major_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def collapsed_shape(shape: Shape, groups: Iterable[Iterable[int]]) -> Shape:
    return tuple(product(shape[axis] for axis in group) for group in groups)


_LOOP_PREFIX = "#"


@cache
def loop_symbol(loop: int) -> Symbol:
    """Stands for a loop's iteration in indexing maps."""
    return Symbol(f"{_LOOP_PREFIX}{loop}")


def as_loop(index: Size) -> int | None:
    """The loop whose iteration `index` is, if it is just that."""
    match index.terms:
        case (((Symbol(name=name),), 1),) if name.startswith(_LOOP_PREFIX):
            return int(name.removeprefix(_LOOP_PREFIX))
    return None


def index_loops(index: Size) -> frozenset[int]:
    """The loops that an entry of an indexing map mentions."""
    loops = (as_loop(size(symbol)) for symbol in index.symbols)
    return frozenset(loop for loop in loops if loop is not None)

"""The work on the result of a sum of products or a window, as an expression over its loops."""

from ridgeline.errors import Declined
from ridgeline.ir import bodies
from ridgeline.ir.dispatch import Buffer, Dispatch, LoopNest, Shape, Store, Tensor, as_loop
from ridgeline.ir.dtypes import I32, DType
from ridgeline.ir.sizes import size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, check_permutation, indices_in
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder, Write


def fuse_epilogue(
    dispatch: Dispatch, nest: LoopNest, *, adds_start: bool = True, paired: int | None = None
) -> Expression:
    """Everything after the reduction, over the nest's loops. A sum's initial value comes last.

    Each of the two iterations of a `paired` loop has a `Placeholder` of its own.
    """
    init = nest.inits[0]
    check_permutation(nest, init)
    loops = axes(*range(len(nest.extents)))

    def position(number: int) -> Indices:
        at = [size(number) if loop == paired else index for loop, index in enumerate(loops)]
        pairs = zip(indices_in(init, at), init.tensor.shape, strict=True)
        return tuple(size(0) if extent == 1 else index for index, extent in pairs)

    positions = position(0), position(1)

    def resolve(result: Tensor, indices: Indices) -> int:
        if result not in nest.results:
            raise Declined("it also uses a partial result in other ways")
        if indices not in positions:
            raise Declined("its epilogue reads the product at more than one position")
        return (
            with_start(fuser, nest, indices, positions.index(indices))
            if adds_start
            else fuser.add(Placeholder(result.dtype, 0))
        )

    fuser = Fuser(dispatch, len(loops), resolve)
    for store in dispatch.stores:
        fuser.write(store, _stored_indices(dispatch, store, positions[0]))
    return fuser.finish()


def paired_loop(dispatch: Dispatch, nest: LoopNest) -> int | None:
    """One of two iterations that every element of the first result takes together."""
    taken = _taken_indices(dispatch, dispatch.stores[0])
    for axis, (loop, extent) in enumerate(
        zip(nest.inits[0].loops, nest.results[0].shape, strict=True)
    ):
        if extent == 2 and {indices[axis] for indices in taken} == {size(0), size(1)}:
            return loop
    return None


def stored_as_it_is(buffer: Buffer, shape: Shape) -> Expression:
    """An epilogue that only stores its accumulators, as for a partial."""
    return Expression((Placeholder(buffer.dtype, 0),), (Write(0, buffer, Layout.dense(shape)),))


def with_start(fuser: Fuser, nest: LoopNest, indices: Indices, number: int = 0) -> int:
    """An element of the nest's result: the accumulator, plus its initial value."""
    dtype = nest.results[0].dtype
    total = _add_accumulator(fuser, dtype, number)
    start = fuser.element(nest.inits[0].tensor, indices)
    if isinstance(literal := fuser.step(start), bodies.Literal) and literal.number == 0:
        return total
    name = "arith.addf" if dtype.is_float else "arith.addi"
    return fuser.add(bodies.Apply(dtype, name, (total, start)))


def _add_accumulator(fuser: Fuser, dtype: DType, number: int) -> int:
    """The accumulator as `dtype`. A narrow float is carried in f32 anyway; an integer wraps."""
    if dtype.is_float or dtype == I32:
        return fuser.add(Placeholder(dtype, number))
    name = "arith.trunci" if dtype.bits < I32.bits else "arith.extsi"
    return fuser.add(bodies.Apply(dtype, name, (fuser.add(Placeholder(I32, number)),)))


def _stored_indices(dispatch: Dispatch, store: Store, product_indices: Indices) -> Indices:
    """The element of a store that comes from the product's element at `product_indices`."""
    shape = store.value.shape
    found = {
        as_loop(index): own
        for indices in _taken_indices(dispatch, store)
        for index, own in zip(indices, product_indices, strict=True)
        if own != 0
    }
    spanned = {axis for axis, extent in enumerate(shape) if extent != 1}
    if found.keys() != spanned or set(found.values()) | {0} != set(product_indices) | {0}:
        raise Declined("one of its results is not shaped like the product")
    return tuple(found.get(axis, size(0)) for axis in range(len(shape)))


def _taken_indices(dispatch: Dispatch, store: Store) -> list[Indices]:
    """Where each element of a store takes the product, by the store's axes."""
    taken: list[Indices] = []

    def resolve(result: Tensor, indices: Indices) -> int:
        taken.append(indices)
        return probe.add(Placeholder(result.dtype, 0))

    rank = len(store.value.shape)
    probe = Fuser(dispatch, rank, resolve)
    probe.element(store.value, axes(*range(rank)))
    return taken

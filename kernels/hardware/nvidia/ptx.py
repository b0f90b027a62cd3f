"""Inline PTX, for what MLIR has no usable op for, and single instructions of a thread or a warp."""

from collections.abc import Sequence

from iree.compiler import ir

from ridgeline.dialects.lazy import llvm, nvvm
from ridgeline.ir.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, I8, I16, I32, I64, DType
from ridgeline.kernels.builder.memory import GLOBAL, SHARED, pointer
from ridgeline.kernels.builder.values import (
    Operand,
    Value,
    as_value,
    from_elements,
    mlir_type,
    unpack,
)

MATRIX_TYPES = {F16: "f16", BF16: "bf16", F32: "tf32", I8: "s8", F8E4M3: "e4m3", F8E5M2: "e5m2"}

_REGISTER_CLASSES = {I16: "h", I32: "r", I64: "l", F32: "f"}


def ptx(
    text: str,
    *operands: Operand,
    results: Sequence[DType] = (),
    updates: Sequence[Value] = (),
    pure: bool = False,
) -> list[Value]:
    """Emits `text` and gives its `results`, followed by the new values of its `updates`.

    `$0`, `$1`, ... are the results, then the updated registers, and `{0}`, `{1}`, ... are the
    operands, so literal braces are doubled. A Python integer is an `i32`. Unless `pure`, the
    instruction keeps its place among other instructions and memory accesses.
    """
    inputs = [as_value(operand) for operand in operands]
    outputs = [*results, *(value.dtype for value in updates)]
    constraints = [
        *(f"={_REGISTER_CLASSES[dtype]}" for dtype in outputs),
        *(_REGISTER_CLASSES[value.dtype] for value in inputs),
        *map(str, range(len(results), len(outputs))),
        *([] if pure else ["~{memory}"]),
    ]
    types = [mlir_type(dtype) for dtype in outputs]
    returned = llvm.StructType.get_literal(types) if len(types) > 1 else next(iter(types), None)
    op = llvm.InlineAsmOp(
        returned,
        [value.ir for value in (*inputs, *updates)],
        text.format(*(f"${len(outputs) + position}" for position in range(len(inputs)))),
        ",".join(constraints),
        has_side_effects=not pure,
    )
    if len(types) <= 1:
        return [Value(op.res, dtype) for dtype in outputs]
    return unpack(op.res, outputs)


def compute_now(values: Sequence[Value]) -> None:
    """Has LLVM work these out before what follows. It emits no instruction."""
    ptx("", *values)


def copy_async(shared: Value, address: Value, piece_bytes: int, valid_bytes: Value) -> None:
    """`cp.async`, from global to shared memory. Past `valid_bytes`, it fills in zeros."""
    kind = nvvm.LoadCacheModifierKind
    nvvm.CpAsyncOp(
        pointer(shared, SHARED),
        pointer(address, GLOBAL),
        piece_bytes,
        kind.CG if piece_bytes == 16 else kind.CA,
        cpSize=valid_bytes.ir,
    )


def hidden_zero() -> Value:
    """An `i32` that LLVM cannot fold into its uses. It costs nothing, since `ptxas` can."""
    return ptx("mov.b32 $0, {0};", 0, results=[I32], pure=True)[0]


def prefetch_to_l2(address: Value, count_bytes: Value) -> None:
    """From Hopper on. Both are multiples of 16. The L2 is coherent, so nothing goes stale."""
    ptx("cp.async.bulk.prefetch.L2.global [{0}], {1};", address, count_bytes)


def commit_copies() -> None:
    """Closes a group: this thread's copies since the last one."""
    nvvm.CpAsyncCommitGroupOp()


def wait_for_copies(pending: int) -> None:
    """Until all of this thread's groups but the latest `pending` have landed."""
    nvvm.CpAsyncWaitGroupOp(pending)


def load_matrices(row_address: Value, *, transposed: bool) -> list[Value]:
    """`ldmatrix`: word `i` is this lane's pair of the 8x8 matrix `i`, of 16-bit elements.

    Lane `l` gives the address of row `l % 8` of matrix `l // 8`.
    """
    op = nvvm.LdMatrixOp(
        pointer(row_address, SHARED),
        4,
        nvvm.MMALayout.col if transposed else nvvm.MMALayout.row,
        ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        nvvm.LdStMatrixEltType.B16,
    )
    return unpack(op.res, [I32] * 4)


def store_matrices(row_address: Value, words: Sequence[Value]) -> None:
    """`stmatrix`: word `i` is this lane's pair of the 8x8 matrix `i`, of 16-bit elements.

    Lane `l` gives the address of row `l % 8` of matrix `l // 8`.
    """
    nvvm.StMatrixOp(
        pointer(row_address, SHARED),
        [word.ir for word in words],
        nvvm.MMALayout.row,
        ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        nvvm.LdStMatrixEltType.B16,
    )


def mma_sync(dtype: DType, depth: int, a: Value, b: Value, accumulators: Value) -> Value:
    """One m16n8 block, by `depth` of K, of operands whose elements are `dtype`."""
    operand, total = MATRIX_TYPES[dtype], "f32" if accumulators.dtype == F32 else "s32"
    text = (
        f"mma.sync.aligned.m16n8k{depth}.row.col.{total}.{operand}.{operand}.{total} "
        "{{$0, $1, $2, $3}}, {{{0}, {1}, {2}, {3}}}, {{{4}, {5}}}, {{$0, $1, $2, $3}};"
    )
    words = (*a.bitcast(I32).elements(), *b.bitcast(I32).elements())
    return from_elements(ptx(text, *words, updates=accumulators.elements()))


def pack_halves(low: Value, high: Value, dtype: DType) -> Value:
    """Rounds two `f32`s to nearest even, into the halves of one word."""
    mnemonic = f"cvt.rn.{MATRIX_TYPES[dtype]}x2.f32"
    return ptx(f"{mnemonic} $0, {{1}}, {{0}};", low, high, results=[I32], pure=True)[0]


def fma_pairs(a: Value, b: Value, addend: Value, dtype: DType) -> Value:
    """On both halves of words. Before Hopper, it is the only arithmetic that bf16 has."""
    text = f"fma.rn.{MATRIX_TYPES[dtype]}x2 $0, {{0}}, {{1}}, {{2}};"
    return ptx(text, a, b, addend, results=[I32], pure=True)[0]


def and_xor(word: Value, mask: int, flips: int) -> Value:
    """`word & mask ^ flips`. Left to itself, ptxas spends an instruction on each constant."""
    return ptx("lop3.b32 $0, {0}, {1}, {2}, 0x6a;", word, mask, flips, results=[I32], pure=True)[0]


def permute_bytes(low: Value, high: Value, sources: Sequence[int]) -> Value:
    """A word of any four of these two words' bytes, which count from 0 to 7."""
    selector = sum(source << 4 * place for place, source in enumerate(sources))
    text = f"prmt.b32 $0, {{0}}, {{1}}, {selector:#x};"
    return ptx(text, low, high, results=[I32], pure=True)[0]


def load_with_neighbours(address: Value) -> Value:
    """Four words of read-only global memory. The L2 fetches the 256 bytes around them."""
    text = "ld.global.nc.L2::256B.v4.b32 {{$0, $1, $2, $3}}, [{0}];"
    return from_elements(ptx(text, address, results=[I32] * 4))


def store_bypassing_l1(address: Value, words: Value) -> None:
    """Stores four words to global memory, and evicts nothing from L1."""
    ptx(
        "st.global.L1::no_allocate.v4.b32 [{0}], {{{1}, {2}, {3}, {4}}};",
        address,
        *words.elements(),
    )


def lanes_that_agree(word: Value, bit: int) -> Value:
    """A bit for each lane whose `word` has the same value at this `bit`.

    From this form ptxas sets a byte's predicates at once. From LLVM's it takes twice as long.
    """
    text = (
        f"{{{{ .reg .pred p; and.b32 $0, {{0}}, {1 << bit}; setp.ne.u32 p, $0, 0;"
        " vote.sync.ballot.b32 $0, p, -1; @!p not.b32 $0, $0; }}"
    )
    return ptx(text, word, results=[I32])[0]

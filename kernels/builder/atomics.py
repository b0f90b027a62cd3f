"""Atomic accesses to integers in shared or global memory.

They are relaxed: none orders any other access, so none pays for a fence as MLIR's own atomics do.
"""

from typing import Any, Literal, TypeAlias

from iree.compiler import ir

from ridgeline.dialects.lazy import llvm
from ridgeline.kernels.builder.kernel import Kernel
from ridgeline.kernels.builder.memory import GLOBAL, SHARED, Memory, pointer
from ridgeline.kernels.builder.values import Operand, Value, as_value, mlir_type

Kind: TypeAlias = Literal["add", "min", "max", "xchg"]

_SCOPES = {
    "cuda": {SHARED: "block", GLOBAL: "device"},
    "hip": {SHARED: "workgroup", GLOBAL: "agent"},
}


def atomic(kernel: Kernel, kind: Kind, memory: Memory, index: Operand, value: Operand) -> Value:
    """Combines `value` into an element, and gives what was there before. Integers are signed."""
    address, scope = _locate(kernel, memory, index)
    operand = as_value(value, memory.dtype).to(memory.dtype)
    op = llvm.AtomicRMWOp(llvm.AtomicBinOp[kind], address, operand.ir, _relaxed(), syncscope=scope)
    return Value(op.res, memory.dtype)


def atomic_load(kernel: Kernel, memory: Memory, index: Operand) -> Value:
    """Sees what other workgroups store while this one runs."""
    (address, scope), dtype = _locate(kernel, memory, index), memory.dtype
    op = llvm.LoadOp(
        mlir_type(dtype), address, alignment=dtype.bytes, ordering=_relaxed(), syncscope=scope
    )
    return Value(op.res, dtype)


def atomic_store(kernel: Kernel, memory: Memory, index: Operand, value: Value) -> None:
    address, scope = _locate(kernel, memory, index)
    llvm.StoreOp(
        value.ir, address, alignment=memory.dtype.bytes, ordering=_relaxed(), syncscope=scope
    )


def _relaxed() -> Any:
    return llvm.AtomicOrdering.monotonic


def _locate(kernel: Kernel, memory: Memory, index: Operand) -> tuple[ir.Value, str]:
    space = SHARED if memory.is_shared else GLOBAL
    return pointer(memory.address(index), space), _SCOPES[kernel.target.backend][space]

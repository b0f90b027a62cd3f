"""Portable kernels run right, and each kind of fault planted in them is found."""

import numpy as np
import pytest

from support.handwritten import SHARED, one_kernel, planted, result_of
from support.interpreter import Fault, Unsupported

X = np.arange(512, dtype=np.float32)

COPY = one_kernel(
    """
    %at = arith.muli %t, %c4 : index
    %first = arith.muli %w, %c256 : index
    %from = arith.addi %first, %at : index
    %to = arith.addi %at, %first : index
    %v = vector.load %a[%from] alignment = 16 : !a, vector<4xf32>
    vector.store %v, %o[%to] alignment = 16 : !o, vector<4xf32>
    %unused = arith.addi %c1, %c4 : index
    """,
    {"a": "512xf32", "o": "512xf32"},
    grid=(2, 1, 1),
)


def test_copy():
    np.testing.assert_array_equal(result_of(COPY, X), X)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("%x = arith.constant 2", "%x = arith.constant 3", "out-of-bounds access"),
        ("%from = arith.addi", "%from = arith.subi", "out-of-bounds access"),
        ("%first, %at", "%first, %c1", "misaligned access"),
        ("%x = arith.constant 2", "%x = arith.constant 1", r"256 unwritten .* first at \[256\]"),
        ("%v, %o[", "%v, %a[", "binding 0, which is read-only"),
        ("load %a[", "load %o[", "read of unwritten byte 0 of binding 1"),
        ("%y = arith.constant 1", "%y = arith.constant 0", r"the grid \(2, 0, 1\)"),
        ("%y = arith.constant 1", "%y = arith.constant 65536", "the grid"),
        ("[64, 1, 1]", "[2048, 1, 1]", "2048 threads"),
    ],
)
def test_fault_in_a_copy(right, wrong, message):
    with pytest.raises(Fault, match=message):
        result_of(planted(COPY, right, wrong), X)


def test_memref_longer_than_its_tensor():
    with pytest.raises(Fault, match=r"out-of-bounds access: .* binding 0, which has 2044"):
        result_of(COPY.replace("tensor<512x", "tensor<511x"), X[:511])


def test_binding_without_an_offset():
    with pytest.raises(Fault, match="needs `offset: \\?`"):
        result_of(COPY.replace(", strided<[1], offset: ?>", ""), X)


def test_i1_buffer():
    with pytest.raises(Fault, match="an i1 buffer"):
        result_of(COPY.replace("f32", "i1"), X > 5)


def test_unknown_op_is_named():
    with pytest.raises(Unsupported, match=r"index\.add is not modelled"):
        result_of(planted(COPY, "arith.addi %c1, %c4 : index", "index.add %c1, %c4"), X)


def reversal(wave):
    """Two waves swap neighbours by shuffle, and reverse the order through shared memory."""
    shared = f"memref<{2 * wave}xf32, {SHARED}>"
    body = f"""
    %s = memref.alloc() : {shared}
    %v = memref.load %a[%t] : !a
    %opposite = arith.subi %c{2 * wave - 1}, %t : index
    %few = arith.cmpi ult, %t, %c5 : index
    %low = arith.cmpi ult, %t, %c{wave} : index
    %all = arith.cmpi ult, %t, %c999 : index
    %swapped = scf.if %all -> f32 {{
      %other, %valid = gpu.shuffle xor %v, %i1, %i{wave} : f32
      scf.yield %other : f32
    }} else {{
      scf.yield %v : f32
    }}
    memref.store %swapped, %s[%t] : {shared}
    scf.if %all {{ gpu.barrier }} // filled
    %reversed = memref.load %s[%opposite] : {shared}
    gpu.barrier // drained
    memref.store %v, %s[%t] : {shared}
    memref.store %reversed, %o[%t] : !o
    %unused = arith.addi %c0, %c1 : index
    """
    return one_kernel(body, dict.fromkeys("ao", f"{2 * wave}xf32"), threads=2 * wave, wave=wave)


@pytest.mark.parametrize("wave", [32, 64])
def test_shuffle_and_shared_memory(wave):
    expected = (np.arange(2 * wave) ^ 1)[::-1]
    np.testing.assert_array_equal(result_of(reversal(wave), X[: 2 * wave]), expected)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("scf.if %all { gpu.barrier }", "", "race .* wave 0 reads what wave 1 wrote"),
        ("gpu.barrier // drained", "", "race .* writes what wave . read"),
        ("%swapped, %s[%t]", "%swapped, %s[%c0]", "race .* writes what wave . wrote"),
        ("%all { gpu.barrier", "%few { gpu.barrier", "barrier under divergence"),
        ("%all { gpu.barrier", "%low { nvvm.barrier", "barrier under divergence"),
        ("%all -> f32", "%few -> f32", "shuffle under divergence"),
        ("memref.store %swapped", "// ", "read of unwritten byte .* of shared memory"),
        ("%opposite = arith.subi", "%opposite = arith.addi", "out-of-bounds .* shared memory"),
        ("%v, %i1, %i", "%v, %i1, %i1 : f32 //", "width must be the wave size"),
    ],
)
def test_fault_between_threads(wave, right, wrong, message):
    with pytest.raises(Fault, match=message):
        result_of(planted(reversal(wave), right, wrong), X[: 2 * wave])


def test_threads_leave_loops_at_different_times():
    body = """
    %n = arith.index_cast %t : index to i32
    %sum = scf.for %k = %i0 to %n step %i1 iter_args(%so_far = %i0) -> i32 : i32 {
      %next = arith.addi %so_far, %k : i32
      scf.yield %next : i32
    }
    %end:2 = scf.while (%rest = %sum, %bits = %i0) : (i32, i32) -> (i32, i32) {
      %more = arith.cmpi ne, %rest, %i0 : i32
      scf.condition(%more) %rest, %bits : i32, i32
    } do {
    ^bb0(%rest: i32, %bits: i32):
      %safe = arith.divui %rest, %rest : i32
      %half = arith.shrui %rest, %safe : i32
      %counted = arith.addi %bits, %i1 : i32
      scf.yield %half, %counted : i32, i32
    }
    memref.store %end#1, %o[%t] : !o
    """
    expected = [sum(range(n)).bit_length() for n in range(64)]
    assert result_of(one_kernel(body, {"o": "64xi32"})).tolist() == expected


def test_amds_barrier_needs_its_fences():
    fenced = "llvm.fence release\nrocdl.s.barrier\nllvm.fence acquire\n"
    module = planted(reversal(64), "gpu.barrier // drained", fenced)
    result_of(module, X[:128])
    for fence in ("llvm.fence release", "llvm.fence acquire"):
        with pytest.raises(Fault, match="needs a fence on each side"):
            result_of(planted(module, fence, ""), X[:128])


def test_atomics_take_turns():
    shared = f"memref<1xi32, {SHARED}>"
    body = f"""
    %s = memref.alloc() : {shared}
    %first = arith.cmpi eq, %t, %c0 : index
    scf.if %first {{ memref.store %i0, %s[%c0] : {shared} }}
    gpu.barrier
    %start = memref.extract_aligned_pointer_as_index %s : {shared} -> index
    %bits = arith.index_cast %start : index to i32
    %at = llvm.inttoptr %bits : i32 to !llvm.ptr<3>
    %ticket = llvm.atomicrmw add %at, %i1 monotonic : !llvm.ptr<3>, i32
    memref.store %ticket, %o[%t] : !o
    """
    module = one_kernel(body, {"o": "64xi32"})
    assert sorted(result_of(module)) == list(range(64))
    of_floats = """%one = arith.constant 1.0 : f32
    %sum = llvm.atomicrmw fadd %at, %one monotonic : !llvm.ptr<3>, f32
    %ticket ="""
    with pytest.raises(Fault, match="a floating-point atomic"):
        result_of(planted(module, "%ticket =", of_floats))


def test_raw_address_needs_the_bindings_offset():
    body = """
    %base, %offset, %size, %stride = memref.extract_strided_metadata %a
        : !a -> memref<f32>, index, index, index
    %start = memref.extract_aligned_pointer_as_index %base : memref<f32> -> index
    %element = arith.addi %offset, %t : index
    %bytes = arith.muli %element, %c4 : index
    %sum = arith.addi %start, %bytes : index
    %address = arith.index_cast %sum : index to i64
    %pointer = llvm.inttoptr %address : i64 to !llvm.ptr<1>
    %v = llvm.load %pointer : !llvm.ptr<1> -> f32
    memref.store %v, %o[%t] : !o
    """
    module = one_kernel(body, {"a": "64xf32", "o": "64xf32"})
    np.testing.assert_array_equal(result_of(module, X[:64]), X[:64])
    with pytest.raises(Fault, match="out-of-bounds"):
        result_of(planted(module, "%offset, %t", "%c0, %t"), X[:64])

"""Matrix instructions against NumPy, with fragments laid out one element at a time."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from support.handwritten import SHARED, one_kernel, planted, result_of
from support.interpreter import Fault, Unsupported


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape)


@pytest.mark.parametrize(
    ("side", "depth", "name", "dtype", "result"),
    [
        (16, 16, "f16", np.float16, "f32"),
        (32, 8, "bf16", ml_dtypes.bfloat16, "f32"),
        (16, 32, "i8", np.int8, "i32"),
        (32, 16, "f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, "f32"),
    ],
)
def test_mfma(side, depth, name, dtype, result):
    inputs, outputs = side * depth // 64, side * side // 64
    fragment, sums = f"vector<{inputs}x{name}>", f"vector<{outputs}x{result}>"
    body = f"""
    %from = arith.muli %t, %c{inputs} : index
    %to = arith.muli %t, %c{outputs} : index
    %left = vector.load %a[%from] : !a, {fragment}
    %right = vector.load %b[%from] : !b, {fragment}
    %ones = arith.constant dense<{"1" if result == "i32" else "1.0"}> : {sums}
    %sums = amdgpu.mfma {side}x{side}x{depth} %left * %right + %ones
        : {fragment}, {fragment}, {sums}
    vector.store %sums, %o[%to] : !o, {sums}
    """
    bindings = {**dict.fromkeys("ab", f"{side * depth}x{name}"), "o": f"{side * side}x{result}"}
    a, b = small_integers(2, side, depth)
    fragments = [
        np.concatenate([x[lane % side, lane // side * inputs :][:inputs] for lane in range(64)])
        for x in (a, b)
    ]
    held = result_of(one_kernel(body, bindings, wave=64), *(x.astype(dtype) for x in fragments))
    product = a @ b.T + 1
    for lane, e in itertools.product(range(64), range(outputs)):
        row = 4 * (lane // 16) + e if side == 16 else 8 * (e // 4) + 4 * (lane // 32) + e % 4
        assert held[lane * outputs + e] == product[row, lane % side]


PAIR, QUAD = "!llvm.struct<(i32, i32)>", "!llvm.struct<(i32, i32, i32, i32)>"
SUMS = "!llvm.struct<(f32, f32, f32, f32)>"
MMA = (
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
    "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$0, $1, $2, $3};"
)

# A[16][16] and B[16][8] lie one after the other in the input, and go through shared memory.
WARP_GEMM = one_kernel(
    f"""
    %s = memref.alloc() : memref<768xi8, {SHARED}>
    %shared = memref.extract_aligned_pointer_as_index %s : memref<768xi8, {SHARED}> -> index
    %base, %offset, %size, %stride = memref.extract_strided_metadata %a
        : !a -> memref<bf16>, index, index, index
    %start = memref.extract_aligned_pointer_as_index %base : memref<bf16> -> index
    scf.for %piece = %t to %c48 step %c32 {{
      %from = affine.apply affine_map<(p, o, i) -> (p + 2 * o + 16 * i)>(%start, %offset, %piece)
      %to = affine.apply affine_map<(p, i) -> (p + 16 * i)>(%shared, %piece)
      %from_bits = arith.index_cast %from : index to i64
      %to_bits = arith.index_cast %to : index to i32
      %source = llvm.inttoptr %from_bits : i64 to !llvm.ptr<1>
      %target = llvm.inttoptr %to_bits : i32 to !llvm.ptr<3>
      nvvm.cp.async.shared.global %target, %source, 16, cache = cg, %i16
          : !llvm.ptr<3>, !llvm.ptr<1>, i32
    }}
    nvvm.cp.async.commit.group
    nvvm.cp.async.wait.group 0
    %a_row = affine.apply affine_map<(p, l) -> (p + l mod 16 * 32 + l floordiv 16 * 16)>
        (%shared, %t)
    %b_row = affine.apply affine_map<(p, l) -> (p + 512 + l mod 16 * 16)>(%shared, %t)
    %a_bits = arith.index_cast %a_row : index to i32
    %b_bits = arith.index_cast %b_row : index to i32
    %a_at = llvm.inttoptr %a_bits : i32 to !llvm.ptr<3>
    %b_at = llvm.inttoptr %b_bits : i32 to !llvm.ptr<3>
    %left = "nvvm.ldmatrix"(%a_at) <{{num = 4 : i32, layout = #nvvm.mma_layout<row>,
        shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>,
        eltType = #nvvm.ld_st_matrix_elt_type<b16>}}> : (!llvm.ptr<3>) -> {QUAD}
    %right = "nvvm.ldmatrix"(%b_at) <{{num = 2 : i32, layout = #nvvm.mma_layout<col>,
        shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>,
        eltType = #nvvm.ld_st_matrix_elt_type<b16>}}> : (!llvm.ptr<3>) -> {PAIR}
    {" ".join(f"%a{i} = llvm.extractvalue %left[{i}] : {QUAD}" for i in range(4))}
    {" ".join(f"%b{i} = llvm.extractvalue %right[{i}] : {PAIR}" for i in range(2))}
    %zero = arith.constant 0.0 : f32
    %sums = llvm.inline_asm "{MMA}", "=f,=f,=f,=f,r,r,r,r,r,r,0,1,2,3"
        %a0, %a1, %a2, %a3, %b0, %b1, %zero, %zero, %zero, %zero
        : (i32, i32, i32, i32, i32, i32, f32, f32, f32, f32) -> {SUMS}
    {" ".join(f"%s{i} = llvm.extractvalue %sums[{i}] : {SUMS}" for i in range(4))}
    %upper = vector.from_elements %s0, %s1 : vector<2xf32>
    %lower = vector.from_elements %s2, %s3 : vector<2xf32>
    %upper_at = arith.muli %t, %c2 : index
    %lower_at = arith.addi %upper_at, %c64 : index
    vector.store %upper, %o[%upper_at] : !o, vector<2xf32>
    vector.store %lower, %o[%lower_at] : !o, vector<2xf32>
    %unused = arith.addi %i0, %i8 : i32
    """,
    {"a": "384xbf16", "o": "128xf32"},
    threads=32,
)
A, B = small_integers(16, 16), small_integers(16, 8)
OPERANDS = np.concatenate([A.ravel(), B.ravel()]).astype(ml_dtypes.bfloat16)


def test_cp_async_ldmatrix_and_mma_sync():
    np.testing.assert_array_equal(result_of(WARP_GEMM, OPERANDS).reshape(16, 8), A @ B)


def test_cp_async_fills_a_short_source_with_zeros():
    result = result_of(planted(WARP_GEMM, "cg, %i16", "cg, %i8"), OPERANDS).reshape(16, 8)
    expected = (A * (np.arange(16) % 8 < 4)) @ (B * (np.arange(8) < 4))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("wait.group 0", "wait.group 1", "reads what a cp.async of wave 0 wrote"),
        ("nvvm.cp.async.commit.group", "", "reads what a cp.async of wave 0 wrote"),
        ("p + 512", "p + 520", "misaligned"),
        ("p + 512", "p + 528", "out-of-bounds"),
    ],
)
def test_fault_in_a_warps_gemm(right, wrong, message):
    with pytest.raises(Fault, match=message):
        result_of(planted(WARP_GEMM, right, wrong), OPERANDS)


def test_inline_ptx():
    body = """
    %high = memref.load %a[%t] : !a
    %low = arith.constant 1.0 : f32
    %pair = llvm.inline_asm "cvt.rn.bf16x2.f32 $0, $1, $2;", "=r,f,f" %high, %low
        : (f32, f32) -> i32
    memref.store %pair, %o[%t] : !o
    """
    module, x = one_kernel(body, {"a": "64xf32", "o": "64xi32"}), np.arange(64, dtype=np.float32)
    pairs = result_of(module, x).view(ml_dtypes.bfloat16).reshape(64, 2)
    assert pairs.tolist() == [[1, value] for value in x]
    with pytest.raises(Unsupported, match=r"cvt\.rz\.bf16x2\.f32 is not modelled"):
        result_of(planted(module, ".rn.", ".rz."), x)

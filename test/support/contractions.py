"""Contractions written as einsums: their MLIR, their inputs and their float64 answers."""

from dataclasses import dataclass, field

import numpy as np

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import F32, I32, dtype
from ridgeline.measure.operators.programs import Function, convert

# The result's axis that the operand has (None for all), ops on %x and %y, and the same in NumPy.
_EPILOGUES = {
    "bias": (-1, ["%r = arith.addf %x, %y : f32"], np.add),
    "row_scale": (0, ["%r = arith.mulf %x, %y : f32"], np.multiply),
    "residual": (None, ["%r = arith.subf %y, %x : f32"], lambda x, y: y - x),
    "swiglu": (
        None,
        [
            "%one = arith.constant 1.0 : f32",
            "%n = arith.negf %x : f32",
            "%e = math.exp %n : f32",
            "%d = arith.addf %e, %one : f32",
            "%s = arith.divf %x, %d : f32",
            "%r = arith.mulf %s, %y : f32",
        ],
        lambda x, y: x / (1 + np.exp(-x)) * y,
    ),
}


@dataclass(frozen=True)
class Contraction:
    """`spec` is like `mk,nk->mn`. `stored` permutes the result after the epilogue."""

    spec: str
    sizes: dict = field(hash=False)
    element: str = "f16"
    result: str = "f16"
    dynamic: str = ""
    epilogue: str | None = None
    stored: str | None = None

    def source(self, name):
        code = Function(self.sizes, self.dynamic)
        element, result = dtype(self.element), dtype(self.result)
        wide, kind = (F32, "f") if element.is_float else (I32, "i")
        factors = [code.argument(letters, element) for letters in self._inputs[:2]]
        extra = [code.argument(letters, result) for letters in self._inputs[2:]]
        body = [
            convert("%x", "%in0", element, wide),
            convert("%y", "%in1", element, wide),
            f"%term = arith.mul{kind} %x, %y : {wide}",
            f"%sum = arith.add{kind} %out, %term : {wide}",
        ]
        product = code.generic(factors, code.zeros(self._product, wide), body)
        body = [convert("%x", "%in0", wide, wide)]
        if self.epilogue:
            body += [convert("%y", "%in1", result, wide), *_EPILOGUES[self.epilogue][1]]
        body.append(convert("%stored", "%r" if self.epilogue else "%x", wide, result))
        stored = code.generic([product, *extra], code.empty(self._stored, result), body)
        return code.finish(name, stored)

    def check(self, call, *, is_tf32=False, **sizes):
        """Calls `call` on random inputs, at other `sizes` where those are dynamic."""
        sizes, random = {**self.sizes, **sizes}, np.random.default_rng(0)
        inputs = []
        for at, letters in enumerate(self._inputs):
            element = self.element if at < 2 else self.result
            values = random.standard_normal([sizes[letter] for letter in letters])
            values = np.clip(values * 40, -128, 127) if element == "i8" else values
            inputs.append(values.astype(to_numpy(dtype(element))))
        left, right, *extra = (array.astype(np.float64) for array in inputs)
        expected = np.einsum(self.spec, left, right, optimize=True)
        if self.epilogue:
            letters = self._inputs[2]
            shape = [sizes[letter] if letter in letters else 1 for letter in self._product]
            expected = _EPILOGUES[self.epilogue][2](expected, extra[0].reshape(shape))
        expected = np.einsum(f"{self._product}->{self._stored}", expected)
        rounding = {"f16": 2**-10, "bf16": 2**-7, "f32": 1e-5, "i32": 0}[self.result]
        unit = 0.1 if is_tf32 else {"f32": 1e-4, "i8": 0}.get(self.element, 1e-3)
        actual = call(*inputs).astype(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=rounding, atol=unit, strict=True)

    @property
    def _product(self):
        return self.spec.partition("->")[2]

    @property
    def _stored(self):
        return self.stored or self._product

    @property
    def _inputs(self):
        factors = self.spec.partition("->")[0].split(",")
        if not self.epilogue:
            return factors
        axis = _EPILOGUES[self.epilogue][0]
        return [*factors, self._product if axis is None else self._product[axis]]


def dequantizing_gemm(element, rows=3):
    """Its 70 by 72 weights are bytes, with a scale for each 24 of K."""
    x, w, s = f"{rows}x3x24x{element}", "70x3x24xi8", f"70x3x{element}"
    return f"""
    func.func @main(%x: tensor<{x}>, %w: tensor<{w}>, %s: tensor<{s}>) -> tensor<{rows}x70xf32> {{
      %zeros = arith.constant dense<0.0> : tensor<{rows}x70xf32>
      %y = linalg.generic {{
          indexing_maps = [
            affine_map<(m, n, g, k) -> (m, g, k)>, affine_map<(m, n, g, k) -> (n, g, k)>,
            affine_map<(m, n, g, k) -> (n, g)>, affine_map<(m, n, g, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
          ins(%x, %w, %s : tensor<{x}>, tensor<{w}>, tensor<{s}>)
          outs(%zeros : tensor<{rows}x70xf32>) {{
      ^bb0(%a: {element}, %byte: i8, %scale: {element}, %sum: f32):
        %number = arith.sitofp %byte : i8 to {element}
        %b = arith.mulf %number, %scale : {element}
        %term = arith.mulf %a, %b : {element}
        {"%wide = arith.extf %term : f16 to f32" if element == "f16" else ""}
        %next = arith.addf %sum, {"%wide" if element == "f16" else "%term"} : f32
        linalg.yield %next : f32
      }} -> tensor<{rows}x70xf32>
      return %y : tensor<{rows}x70xf32>
    }}"""


def dequantizing_problem(element, rows=3):
    """Inputs for which every step is exact, and the result."""
    random, kind = np.random.default_rng(0), {"f16": np.float16, "f32": np.float32}[element]
    x, scales = (random.integers(-3, 4, s).astype(kind) for s in [(rows, 3, 24), (70, 3)])
    w = random.integers(-128, 128, (70, 3, 24)).astype(np.int8)
    return (x, w, scales), np.einsum("mgk,ngk,ng->mn", x.astype(np.float32), w, scales)


def nibble_gemm(rows, k, conversion):
    x, bytes_, w, y = f"{rows}x{k}xf16", f"{24 * k // 2}xi8", f"24x{k}", f"{rows}x24xf32"
    return f"""
    func.func @main(%x: tensor<{x}>, %bytes: tensor<{bytes_}>) -> tensor<{y}> {{
      %nibbles = flow.tensor.bitcast %bytes : tensor<{bytes_}> -> tensor<{w}xi4>
      %w = arith.{conversion} %nibbles : tensor<{w}xi4> to tensor<{w}xf16>
      %zeros = arith.constant dense<0.0> : tensor<{y}>
      %y = linalg.matmul indexing_maps = [
            affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
            affine_map<(m, n, k) -> (m, n)>]
          ins(%x, %w : tensor<{x}>, tensor<{w}xf16>) outs(%zeros : tensor<{y}>) -> tensor<{y}>
      return %y : tensor<{y}>
    }}"""


def nibble_problem(rows, k, conversion):
    """Inputs for which every step is exact, and the result."""
    random = np.random.default_rng(0)
    x, packed = random.integers(-3, 4, (rows, k)), random.integers(-128, 128, 12 * k, np.int8)
    tops = np.stack([packed << 4, packed], -1).reshape(24, k)
    weights = (tops if conversion == "sitofp" else tops.view(np.uint8)) >> 4
    return (x.astype(np.float16), packed), x @ weights.T

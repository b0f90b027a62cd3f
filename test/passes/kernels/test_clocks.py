import pytest

from ridgeline.driver.api import compile_to_flow
from ridgeline.measure.operators.gemm import Gemm


def test_a_product_is_slower_among_many_than_alone():
    kind = "tensor<2048x2048xf16>"
    once = Gemm(2048, 2048, 2048).program("once").replace("func.func", "func.func private")

    def chain(name, length):
        calls = (
            f"%{n + 1} = func.call @once(%x, %{n}) : ({kind}, {kind}) -> {kind}"
            for n in range(length)
        )
        body = "\n".join([*calls, f"return %{length} : {kind}"])
        return f"func.func @{name}(%x: {kind}, %0: {kind}) -> {kind} {{\n{body}\n}}\n"

    _, report = compile_to_flow(once + chain("short", 2) + chain("long", 20), target="h100")
    short, long = (
        [d.time_us for d in report.dispatches if d.function == n] for n in ("short", "long")
    )
    assert long[1] == pytest.approx(1.08 * short[1])

"""Groups with several results, siblings and prologues: their launches, and float64 as judge."""

import numpy as np
import pytest

from ridgeline.driver.api import compile_to_flow
from ridgeline.tuning.planning import compile_tunables, plan_tuning
from support.interpreting import Interpreted


class Function:
    """Each op is a dispatch of its own. A value is its name and its array in float64."""

    def __init__(self, dtype="f32"):
        self.dtype, self.lines, self.arguments = dtype, [], []
        self.random = np.random.default_rng(0)

    def type(self, shape):
        return f"tensor<{''.join(f'{n}x' for n in shape)}{self.dtype}>"

    def argument(self, *shape):
        array = self.random.integers(-3, 4, shape).astype(np.float64)
        self.arguments.append((f"%a{len(self.arguments)}", array))
        return self.arguments[-1]

    def op(self, text, array):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}", array

    def generic(self, formula, op, array, *inputs):
        """`op` on the inputs' elements, summed over the letters that the result lacks."""
        *maps, kept = formula.replace("->", ",").split(",")
        loops, result, t = (
            list(dict.fromkeys(kept + "".join(maps))),
            self.type(array.shape),
            self.dtype,
        )
        spelled = (f"affine_map<({', '.join(loops)}) -> ({', '.join(m)})>" for m in (*maps, kept))
        kinds = ", ".join('"parallel"' if loop in kept else '"reduction"' for loop in loops)
        names = [f"%x{at}" for at in range(len(inputs))]
        types = ", ".join(self.type(array.shape) for _, array in inputs)
        return self.op(
            f"""flow.dispatch.region -> ({result}) {{
              %zero = arith.constant 0.0 : {t}
              %empty = tensor.empty() : {result}
              %zeros = linalg.fill ins(%zero : {t}) outs(%empty : {result}) -> {result}
              %all = linalg.generic {{indexing_maps = [{", ".join(spelled)}],
                                      iterator_types = [{kinds}]}}
                  ins({", ".join(name for name, _ in inputs)} : {types}) outs(%zeros : {result}) {{
              ^bb0({"".join(f"{name}: {t}, " for name in names)}%total: {t}):
                %term = {op} {", ".join(names)} : {t}
                %sum = arith.addf %total, %term : {t}
                linalg.yield {"%sum" if len(loops) > len(kept) else "%term"} : {t}
              }} -> {result}
              flow.return %all : {result}
            }}""",
            array,
        )

    def product(self, formula, x, y):
        return self.generic(formula, "arith.mulf", np.einsum(formula, x[1], y[1]), x, y)

    def add(self, x, y):
        axes = "ijk"[: x[1].ndim]
        return self.generic(f"{axes},{axes}->{axes}", "arith.addf", x[1] + y[1], x, y)

    def reshape(self, x, *shape):
        text = f"flow.tensor.reshape {x[0]} : {self.type(x[1].shape)} -> {self.type(shape)}"
        return self.op(text, x[1].reshape(shape))

    def norm(self, x):
        """Four dispatches, of which two read `x`, as IREE forms an RMSNorm of one row."""
        rows = "i" * (x[1].ndim - 1)
        squares = self.product(f"{rows}k,{rows}k->{rows}", x, x)
        scale = self.generic(f"{rows}->{rows}", "math.rsqrt", squares[1] ** -0.5, squares)
        unit = self.product(f"{rows}k,{rows}->{rows}k", x, scale)
        return self.product(f"{rows}k,k->{rows}k", unit, self.argument(x[1].shape[-1]))

    def linear(self, x, width):
        rows = "i" * (x[1].ndim - 1)
        return self.product(f"{rows}k,nk->{rows}n", x, self.argument(width, x[1].shape[-1]))

    def text(self, name, results):
        arguments = ", ".join(f"{a}: {self.type(array.shape)}" for a, array in self.arguments)
        types = ", ".join(self.type(array.shape) for _, array in results)
        end = f"return {', '.join(name for name, _ in results)} : {types}"
        return "\n".join([f"func.func @{name}({arguments}) -> ({types}) {{", *self.lines, end, "}"])


def residual_and_norm(f):
    total = f.add(f.argument(3, 72), f.argument(3, 72))
    halves = f.reshape(total, 6, 36)  # This must move behind the launch.
    return halves, f.norm(total)


def norm_and_projections(f):
    x = f.norm(f.argument(64))
    return [f.linear(x, width) for width in (8, 24, 8)]


def gate_and_up(f):
    x = f.argument(64)
    return [f.product("n,n->n", f.linear(x, 24), f.linear(x, 24))]


def rotations(f):
    angles = f.add(f.argument(16), f.argument(16))
    return [f.product("ik,k->ik", f.argument(heads, 16), angles) for heads in (3, 70)]


def a_user_between(f):
    """One product of `x` is added to what comes of the other, so as one they would be a cycle."""
    x = f.argument(64)
    return [f.add(f.linear(x, 8), f.linear(f.linear(x, 24), 8))]


def an_update_between(f):
    """The first sum must read `x` before the update, and the second comes after it."""
    shared = f.argument(64)
    x = f.product("ik,k->ik", f.argument(4, 64), f.argument(64))
    x = f.op(f"util.optimization_barrier {x[0]} : {f.type((4, 64))}", x[1])
    before, column = f.product("ik,k->i", x, shared), f.argument(4, 1)
    update = f"""flow.dispatch.region -> (tensor<4x64xf32>) {{
      %new = tensor.insert_slice {column[0]} into {x[0]}[0, 0] [4, 1] [1, 1]
          : tensor<4x1xf32> into tensor<4x64xf32>
      flow.return %new : tensor<4x64xf32>
    }}"""
    after = f.op(update, np.concatenate([column[1], x[1][:, 1:]], axis=1))
    return before, after, f.linear(shared, 8)


def gemms(f):
    x = f.argument(8, 128)
    return [f.linear(x, width) for width in (128, 64, 64)]


def split_gemms(f):
    x = f.argument(8, 4096)
    return [f.linear(x, width) for width in (64, 128)]


def split_sums(f):
    x = f.argument(2**17)
    return [f.linear(x, width) for width in (2, 3)]


# The kernels that remain, and their launches.
QUICK = {
    residual_and_norm: (["reduction"], 1),
    norm_and_projections: (["reduction_siblings"], 1),
    gate_and_up: (["reduction"], 1),
    rotations: (["elementwise_siblings"], 1),
    a_user_between: (["reduction"] * 3, 3),
    an_update_between: (["elementwise", "reduction", "elementwise", "reduction"], 4),
}
SLOW = {
    gemms: (["hopper_gemm_siblings"], 1),
    split_gemms: (["hopper_gemm_siblings"], 2),
    split_sums: (["reduction_siblings"], 2),
}


def check(cases, target):
    functions = {case: Function("f16" if "gemms" in case.__name__ else "f32") for case in cases}
    results = {case: case(f) for case, f in functions.items()}
    texts = (f.text(case.__name__, results[case]) for case, f in functions.items())
    module = Interpreted("\n".join(texts), target)
    for case, f in functions.items():
        name, dtype = case.__name__, {"f16": np.float16, "f32": np.float32}[f.dtype]
        actual = module.run(name, *(array.astype(dtype) for _, array in f.arguments))
        for ours, (_, expected) in zip(actual, results[case], strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5, err_msg=name)
        entries = [e for e in module.report.dispatches if e.belongs_to(name)]
        kernels = [entry.kernel for entry in entries if entry.merged_into is None]
        assert (kernels, len(actual.launches)) == cases[case], name


@pytest.mark.parametrize("target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def test_subgraphs_take_the_fewest_launches_that_are_safe(target):
    check(QUICK, target)


@pytest.mark.sweep
def test_siblings_keep_their_scratch_apart_and_overlay_their_shared_memory():
    check(SLOW, "h100")


@pytest.mark.sweep
@pytest.mark.parametrize("case", [residual_and_norm, norm_and_projections, rotations])
def test_a_subgraph_is_tuned_as_one_kernel(case):
    f = Function()
    plan = plan_tuning(f.text("main", case(f)), ["--iree-cuda-target=h100"], top_k=2)
    candidates = compile_tunables(plan, plan.tunables).manifest.candidates
    assert len(plan.tunables) == 1
    assert {each.pick.kernel for each in candidates} == {*QUICK[case][0], "iree"}
    assert [each.failure for each in candidates if each.failure] == []


@pytest.mark.sweep
def test_weights_that_exceed_the_cache_are_read_at_the_speed_of_memory():
    def first_gemm_us(layers):
        """Each layer has 32 MiB of weights, and the cache holds 50."""
        f, weights, lines = Function("f16"), np.broadcast_to(0.0, (4096, 4096)), []
        x, kind = f.argument(8, 4096), f.type(weights.shape)
        for n in range(layers):
            lines.append(f'util.global private @w{n} = #flow.parameter.named<"w{n}"> : {kind}')
            loaded = f.op(f"util.global.load @w{n} : {kind}", weights)
            x = f.generic("ik,nk->in", "arith.mulf", x[1], x, loaded)
        _, report = compile_to_flow("\n".join([*lines, f.text("main", [x])]), target="h100")
        return report.dispatches[0].time_us

    assert first_gemm_us(1) < first_gemm_us(2)


def test_siblings_that_fill_the_chip_together_share_rows_among_fewer_threads():
    def threads_per_row(widths):
        f = Function()
        x = f.argument(64)
        text = f.text("main", [f.linear(x, width) for width in widths])
        entries = compile_to_flow(text, target="h100")[1].dispatches
        (entry,) = (each for each in entries if each.merged_into is None)
        return entry.schedule["threads_per_row"]

    assert threads_per_row(range(2044, 2048)) < threads_per_row([2047])

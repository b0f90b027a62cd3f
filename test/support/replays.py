"""What replayed calls must do on any GPU. A test module inherits these, and gives the fixtures.

`vmfb` is test/runtime/Inputs/replays.mlir, compiled for that GPU.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ridgeline
from support.modules import compiled

SOURCE = Path(__file__).parents[1] / "runtime" / "Inputs" / "replays.mlir"


@cache
def compile_for(target):
    return ridgeline.compile(SOURCE, target=target)


def rows(count=8):
    return np.random.default_rng().standard_normal((count, 8), np.float32)


def steps(x):
    return pytest.approx((2 * x) ** 2 - 2 * x + x, abs=1e-4)


def as_arrays(results):
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


class Replays:
    @pytest.fixture
    def module(self, vmfb):
        return ridgeline.load(vmfb)

    @pytest.mark.parametrize(
        ("name", "arguments"),
        [
            ("add", lambda n: [rows(n)] * 2),
            ("steps", lambda n: [rows(n)]),
            ("fifth_power", lambda n: [rows()]),
            ("several", lambda n: [rows()]),
            ("double_in_place", lambda n: [rows()]),
            ("padded", lambda n: [np.arange(1 + 100 * n).astype(np.int8)]),
            ("filled", lambda n: [n, -1.5]),
            ("power", lambda n: [rows(), n]),
        ],
    )
    def test_both_paths_give_the_same_bits_as_addresses_and_sizes_change(
        self, vmfb, name, arguments
    ):
        module, plain = ridgeline.load(vmfb), ridgeline.load(vmfb, replay=False)
        held = []
        for size in 3, 3, 5, 3, 0, 3:
            given = arguments(size)
            tensors = {id(x): module.to_device(x) for x in given if isinstance(x, np.ndarray)}
            found = module[name](*(tensors.get(id(x), x) for x in given))
            held.append((found, as_arrays(plain[name](*given))))
            assert module[name].replayed and not plain[name].replayed
        for found, expected in held:
            for ours, theirs in zip(as_arrays(found), expected, strict=True):
                assert (ours.shape, ours.dtype, ours.tobytes()) == (
                    theirs.shape,
                    theirs.dtype,
                    theirs.tobytes(),
                )

    def test_results_are_right(self, module):
        x = rows()
        both, sevens, same, scaled, count = module.several(x)
        assert_array_equal(both, np.concatenate([x, 2 * x]))
        assert_array_equal(same, x)
        assert_allclose(scaled, x[2] * np.arange(1, 9) / 2, rtol=1e-6)
        assert (sevens.tolist(), count) == ([7] * 5, 8)
        assert_allclose(module.power(x, 4), x**5, rtol=1e-5)

    def test_an_update_in_place_reaches_the_argument(self, module):
        x = module.to_device(np.ones((8, 8), np.float32))
        for _ in range(3):
            module.double_in_place(x)
        assert_array_equal(x.numpy(), 8)

    def test_both_paths_share_a_cache_that_is_updated_in_place(self, module):
        x = rows()
        for position, row in enumerate(x):
            remember = module.remember if position % 3 else module.remember.through_iree
            twice = remember(row, position)
        assert module.remember.replayed
        assert_array_equal(twice, 2 * x)

    def test_the_zeros_are_different_scalars(self, module):
        assert [np.signbit(module.filled(1, zero))[0] for zero in (0.0, -0.0)] == [False, True]

    def test_host_arithmetic_is_the_vms(self, vmfb):
        module, plain = ridgeline.load(vmfb), ridgeline.load(vmfb, replay=False)
        for pair in (7, 2), (-7, 2), (7, -2), (-7, -2), (2**31 - 1, 3), (-(2**31), 5):
            assert module.arithmetic(*pair) == plain.arithmetic(*pair)
            assert module.arithmetic.replayed

    def test_what_the_host_reads_back_or_keeps_goes_through_iree(self, module):
        assert "contents of a tensor" in module.sized_by_data.why_not_replayed
        assert [len(module.sized_by_data(np.int32(n))) for n in (2, 5)] == [2, 5]
        ones = np.ones((8, 8), np.float32)
        assert [module.accumulate(ones)[0, 0] for _ in range(3)] == [1, 2, 3]
        assert "keeps state" in module.accumulate.why_not_replayed

    def test_so_does_a_module_from_stock_iree(self, module):
        stock = ridgeline.load(compiled("calls", module.device.driver.name))
        assert "stock IREE" in stock.add.why_not_replayed

    def test_a_bad_call_gets_its_usual_error(self, module):
        with pytest.raises(ridgeline.RidgelineError, match="too many"):
            module.checked(rows(), 3)
        with pytest.raises(ridgeline.RidgelineError, match="argument 0 of steps: expected"):
            module.steps(np.ones((3, 7), np.float32))
        with pytest.raises(ridgeline.RidgelineError, match="takes 1 argument, got 0"):
            module.steps()
        module.checked(rows(), 2)
        assert module.checked.replayed

    def test_running_out_of_memory_is_explained_and_survived(self, module):
        with pytest.raises(ridgeline.RidgelineError, match="too little free memory"):
            module.filled(2**40, 1.0)
        assert module.filled(2, 1.0).tolist() == [1, 1]

    def test_threads_share_a_module(self, module):
        inputs = [rows(size) for size in (2, 3) * 8]
        with ThreadPoolExecutor(4) as threads:
            for x, found in zip(inputs, threads.map(module.steps, inputs), strict=True):
                assert found == steps(x)

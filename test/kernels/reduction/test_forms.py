"""The forms that frontends produce, special values, and what is left to others."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

from support.interpreting import Interpreted

SOURCE = Path(__file__).with_name("Inputs").joinpath("forms.mlir").read_text()


@pytest.fixture(scope="module", params=["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def program(request):
    return Interpreted(SOURCE, request.param)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def integers(*shape):
    return np.random.default_rng(shape).integers(-50, 50, shape, np.int32)


def softmax(x, axis):
    with np.errstate(invalid="ignore"):
        weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def entries(program, function):
    def is_own(entry):
        return entry.function.startswith(function) and "_snapshot_" not in entry.name

    return [entry for entry in program.report.dispatches if is_own(entry)]


def test_softmax_of_masked_and_infinite_rows(program):
    x = normal(4, 70) + 1000
    x[0, ::2], x[1], x[2, 69], x[3, 0] = -np.inf, -np.inf, np.nan, np.inf
    (result,) = program.run("softmax", x)
    assert_allclose(result, softmax(x, 1), rtol=1e-5)
    assert not result[0, ::2].any()
    assert np.isnan(result[1:]).all()


def test_a_narrow_softmax_keeps_special_values_and_subnormal_results(program):
    x = normal(4, 70).astype(bfloat16)
    x[0], x[1], x[2, 69], x[3, 0] = -1.5 * np.arange(70), -np.inf, np.nan, np.inf
    x[0, 5] = -np.inf
    (result,) = program.run("narrow_softmax", x)
    assert_array_equal(result[0], softmax(x[:1].astype(np.float64), 1)[0].astype(bfloat16))
    assert 0 < float(result[0, 60]) < 2.0**-126
    assert np.isnan(result[1:].astype(np.float32)).all()


def test_half_sums_are_carried_in_f32_and_keep_a_negative_zero(program):
    x = np.ones((3, 5000), np.float16)
    x[1], x[2, :2500], x[2, 2500:] = -0.0, 512, -512
    (result,) = program.run("half_sum", x, np.array([0, -0.0, 3], np.float16))
    assert_array_equal(result, [5000, 0, 3])
    assert np.signbit(result[1])


def test_each_maximum_treats_nan_in_its_own_way(program):
    x = np.full((4, 70), -1, np.float32)
    x[0, 33], x[1], x[2, 69], x[3] = np.nan, np.nan, 5, -np.inf
    start = np.array([-7, np.nan, np.nan, -np.inf], np.float32)
    maximum, number, selected = program.run("extrema", x, start)
    assert_array_equal(maximum, [np.nan, np.nan, np.nan, -np.inf])
    assert_array_equal(number, [-1, np.nan, 5, -np.inf])
    assert_array_equal(selected, [-1, np.nan, np.nan, -np.inf])


def test_arg_compare_takes_the_first_winner_or_nan(program):
    x = normal(4, 300)
    x[0, [299, 130, 7]], x[1], x[2, :200], x[2, 250], x[3] = 9, -np.inf, np.nan, 9, np.nan
    assert_array_equal(program.run("argmax", x)[0], [7, 0, 0, 0])


def test_arg_compare_counts_from_its_index_base(program):
    x = normal(3, 64)
    x[2] = -np.inf
    for found, base in zip(program.run("based_argmax", x), (100, 3), strict=True):
        assert_array_equal(found, [*(base + x[:2].argmax(1)), -1])


def test_a_start_of_nan_gives_way_as_in_a_serial_loop(program):
    x = normal(6, 300)
    x[1, 0], x[2, :70], x[2, 70], x[3], x[4, :9], x[4, 9:] = 9, np.nan, 9, np.nan, np.nan, -np.inf
    start = np.float32([np.nan] * 5 + [0])
    best, position = start, np.full(6, -1)
    for index, column in enumerate(x.T):
        best, position = np.fmax(column, best), np.where(column > best, index, position)
    assert_array_equal(program.run("number_argmax", x, start)[:], [best, position])


def test_a_selected_extremum_keeps_the_first_zero(program):
    x = np.float16([1, 0.0, -0.0])[integers(20, 8, 9) % 3]
    x[7, 0, 4] = -2
    (result,) = program.run("selected_minimum", x)
    expected = np.float16([min(row) for row in x.swapaxes(0, 1).reshape(8, -1)])
    assert_array_equal(result.view(np.uint16), expected.view(np.uint16))
    assert len(set(np.signbit(expected[1:]))) == 2


def test_many_axes_of_one_extent(program):
    x = integers(*[2] * 14)
    assert_array_equal(program.run("alternate_axes", x)[0], x.sum(tuple(range(1, 14, 2))))


def test_integer_argmin_across_rows(program):
    x = integers(300, 4)
    x[:, 3] = np.iinfo(np.int32).max
    assert_array_equal(program.run("integer_argmin", x)[0], x.argmin(0))


def test_a_minimum_that_is_nan_comes_with_the_first_nan(program):
    x = normal(4, 300)
    x[0, [290, 41]], x[1, [200, 77]], x[2] = -9, np.nan, np.inf
    value, position = program.run("min_with_position", x)
    assert_array_equal(value, x.min(1))
    assert_array_equal(position, x.argmin(1))


def test_half_layer_norm_is_one_kernel_and_does_not_overflow(program):
    x, weight, bias = (
        (normal(*s) * scale).astype(np.float16)
        for s, scale in [((5, 96), 3000), ((96,), 1), ((96,), 2)]
    )
    results = program.run("layer_norm", x, weight, bias)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True) * weight + bias
    assert_allclose(results[0], expected, rtol=1e-3, atol=1e-5)
    assert len(results.launches) == 1
    first, second = entries(program, "layer_norm")
    assert (first.merged_into, second.kernel) == (second.id, "reduction")


def test_log_softmax_of_columns_is_one_kernel(program):
    x = normal(24, 24)
    results = program.run("log_softmax", x)
    assert_allclose(results[0], np.log(softmax(x, 0)), rtol=1e-5)
    assert len(results.launches) == 1


def test_merged_reductions_may_share_an_input(program):
    x = normal(5, 200) + 100
    assert_allclose(program.run("variance", x)[0], x.astype(np.float64).var(ddof=1), rtol=1e-5)
    assert entries(program, "variance")[0].merged_into is not None


def test_reductions_along_different_rows_are_not_merged(program):
    x = normal(24, 24)
    results = program.run("crossed", x)
    assert_allclose(results[0], softmax(softmax(x, 1), 0), rtol=1e-5)
    assert len(results.launches) == 2


def test_a_masked_sum_is_split(program):
    x, rows, columns = integers(300, 500), integers(300), integers(500)
    results = program.run("masked_sum", x, rows, columns, np.array(7, np.int32))
    assert results[0] == 7 + x[rows[:, None] < columns].sum()
    assert results.launches[0].grid[2] > 1


def test_sliced_and_transposed_operands(program):
    x, y, start = integers(9, 80), integers(70, 8), integers(8)
    (result,) = program.run("sliced_products", x, y, start)
    assert_array_equal(result, start + (x[1:, 3:73] * y.T).sum(1))


@pytest.mark.parametrize("function", ["horner", "last_argmax", "unordered_maximum"])
def test_an_unknown_combiner_stays_with_iree(program, function):
    (entry,) = entries(program, function)
    assert (entry.kernel, entry.reason) == ("iree", "its combiner is not known to be associative")


@pytest.mark.parametrize("function", ["matmul", "pooling"])
def test_other_kinds_of_work_get_no_candidate(program, function):
    (entry,) = entries(program, function)
    assert entry.kernel != "reduction"

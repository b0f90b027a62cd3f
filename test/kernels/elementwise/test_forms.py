"""Views, copies and gathers that the random programs do not draw, run in the interpreter."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.interpreting import Interpreted


@pytest.fixture(scope="module", params=["h100", "gfx942"])
def forms(request):
    return Interpreted(Path(__file__).parent / "Inputs" / "forms.mlir", request.param)


def numbers(shape, dtype):
    return np.random.default_rng(shape).integers(-100, 100, shape).astype(dtype)


def test_a_slice_at_every_misalignment_up_to_the_end_of_its_buffer(forms):
    x = numbers(1003, np.float16)
    for at in range(18):
        assert_array_equal(forms.run("runtime_offset", x, at)[0], 2 * x[at : at + 986])


def test_concatenation_along_odd_rows(forms):
    parts = [numbers((37, length), np.int8) for length in (13, 640, 350)]
    assert_array_equal(forms.run("concat", *parts)[0], np.concatenate(parts, axis=1))


@pytest.mark.parametrize("shape", [(5, 1), (3, 4), (4, 67), (0, 9), (2, 0)])
def test_padding(forms, shape):
    x = numbers(shape, np.float32)
    expected = np.pad(x, ((1, 2), (3, 2)), constant_values=1.5)
    assert_array_equal(forms.run("pad", x, 1.5)[0], expected)


def test_strided_views(forms):
    x, y = numbers((9, 200), np.float16), numbers((9, 300), np.float16)
    (found,) = forms.run("every_other", x, y)
    y[:, 2::3] = x[:, 1::2]
    assert_array_equal(found, y)


def test_rank_zero(forms):
    assert forms.run("rank_zero", np.array(-3, np.float32))[0] == 9


def test_an_update_in_place_touches_each_element_once(forms):
    x, total = numbers((2, 1001), np.int32)
    assert_array_equal(forms.run("accumulate", x, total)[0], x + total)


def test_a_row_lookup_from_a_misaligned_column(forms):
    table, ids = numbers((20, 72), np.float16), np.array([19, 0, 3, 3, 18, 1, 19])
    assert_array_equal(forms.run("shifted_lookup", table, ids)[0], table[ids, 3:67])


@pytest.mark.parametrize("function", ["short_rows", "rows_of_any_length"])
def test_a_lookup_gives_zeros_only_beyond_its_rows(forms, function):
    table, ids = numbers((20, 6), np.float32), np.array([19, 0, 3, 3, 18, 1, 19])
    assert_array_equal(forms.run(function, table, ids)[0], np.pad(table[ids], ((0, 0), (0, 2))))


def test_a_lookup_that_runs_backwards(forms):
    x = numbers(1001, np.int8)
    assert_array_equal(forms.run("reverse", x)[0], x[::-1])


def test_one_buffer_read_both_ways(forms):
    x = numbers((131, 131), np.float32)
    assert_array_equal(forms.run("symmetrize", x)[0], x + x.T)


def test_an_unknown_type_is_left_to_iree(forms):
    (site,) = (d for d in forms.report.dispatches if d.function == "complex")
    assert site.kernel == "iree"
    assert "complex<f32>" in site.reason

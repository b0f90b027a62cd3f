"""A caller's tensor changes only if, and only when, the program says so."""

import pytest

from support.pytorch import torch


def out_of_place(a, b, c, d, rows, values):
    index = rows[:, None].expand_as(values)
    return (
        a.index_put((rows,), values),
        b.scatter_add(0, index, values),
        c.view(-1).view_as(c).index_copy(0, rows, values),
        d.slice_scatter(values, 0, 1, 3),
    )


def multiply_in_place(x, w):
    x.copy_(x @ w)
    return w + 1


def read_after_the_update(x, w):
    old = x.clone()
    x.copy_(w.exp())
    return (w @ w @ w) @ old


def return_the_old_value(x, w):
    old = x.clone()
    x.add_(w)
    return old


def swap(x, w):
    old = x.clone()
    x.copy_(w)
    w.copy_(old)
    return x + 1


def scatter_aside_then_update(x, w):
    aside = x.index_put((torch.arange(3),), w[:3])
    x.mul_(2)
    return aside


def assign_rows(x, w):
    x[1:3] = w[:2]
    return w + 1


def test_two_scatters_into_one_fill_do_not_see_each_other(assert_as_eager):
    def scatters(rows, a, b):
        zeros = a.new_zeros(a.shape[0] + 1, a.shape[1])
        return zeros.index_add(0, rows, a), zeros.index_add(0, rows, b)

    assert_as_eager(scatters, torch.randint(5, (9,)), *torch.randn(2, 9, 4), dynamic=True)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.sweep), True])
def test_integers_are_updated_and_keep_their_sign(assert_as_eager, dynamic):
    def count(position, small, copy):
        position += 1
        copy.copy_(small)
        return small + 100

    small = torch.tensor([[100, 155, 0], [0, 0, 0]], dtype=torch.uint8)
    assert_as_eager(count, torch.tensor([3, -1]), *small, dynamic=dynamic)


def write_caches(scattered, sliced, at, rows, others):
    scattered[at] = rows
    sliced[2:4] = others
    return scattered.sum(0), sliced.sum(0)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.sweep), True])
def test_an_out_of_place_scatter_leaves_its_argument_alone(assert_as_eager, dynamic):
    inputs = *torch.randn(4, 5, 3), torch.tensor([1, 3]), torch.randn(2, 3)
    assert_as_eager(out_of_place, *inputs, dynamic=dynamic)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(assign_rows, marks=pytest.mark.sweep),
        multiply_in_place,
        read_after_the_update,
        pytest.param(return_the_old_value, marks=pytest.mark.sweep),
        pytest.param(swap, marks=pytest.mark.sweep),
        scatter_aside_then_update,
    ],
)
def test_the_old_contents_are_read_before_they_are_overwritten(assert_as_eager, function):
    x, w = torch.randint(-2, 3, (2, 200, 200)).float()
    assert_as_eager(function, x, w, atol=1, rtol=1e-4)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.sweep), True])
def test_rows_of_a_cache_are_written_and_then_read(assert_as_eager, dynamic):
    inputs = *torch.randn(2, 9, 4), torch.tensor([2, 7]), *torch.randn(2, 2, 4)
    assert_as_eager(write_caches, *inputs, dynamic=dynamic)

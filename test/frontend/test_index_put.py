"""`target[indices] = values` in its many spellings, against eager PyTorch."""

import pytest

import ridgeline
from support.interpreting import Interpreted
from support.pytorch import Function, export, exported, torch

ALL = slice(None)


def assigning(*key):
    """An Ellipsis in `key` stands for the next tensor of indices."""

    def assign(target, values, *indices):
        given, target = iter(indices), target.clone()
        target[tuple(next(given) if part is ... else part for part in key)] = values
        return target

    return assign


def into_zeros(_, values, at):
    return torch.zeros(9, 8).index_put((at,), values)


# The function, the shapes of its target and its values, and its indices.
FORMS = {
    "rows": (assigning(ALL, ALL, ...), (2, 3, 9, 8), (2, 3, 4, 8), [1, -1, 1, 5]),
    "one_row": (assigning(ALL, ALL, ...), (1, 1, 9, 8), (1, 1, 1, 8), [4]),
    "matrix_of_indices": (assigning(...), (9, 6), (2, 3, 6), [[1, 2, 3], [3, 8, 0]]),
    "columns": (assigning(ALL, ALL, ...), (2, 3, 9), (2, 3, 4), [1, -9, 1, 5]),
    "elements": (assigning(..., ...), (3, 9), (4,), [0, 1, 2, 0], [4, 2, 2, 4]),
    "by_sequence": (assigning(..., ALL, ...), (3, 2, 9, 8), (3, 2, 8), [0, 1, 2], [4, 4, 7]),
    "apart": (assigning(ALL, ..., ALL, ...), (2, 3, 2, 9), (3, 2, 2, 2), [[0], [1], [2]], [4, 0]),
    "broadcast": (assigning(ALL, ...), (3, 9, 8), (8,), [4, 2]),
    "number": (assigning(ALL, ...), (3, 9, 8), (), [4, 2]),
    "index_without_axes": (lambda x, v, at: x.index_put((at,), v), (9, 8), (8,), 4),
    "index_copy": (lambda x, v, at: x.index_copy(1, at, v * 2), (3, 9, 8), (3, 2, 8), [4, 2]),
    "into_zeros": (into_zeros, (2,), (2, 8), [4, 2]),
}


def form(name):
    function, target, values, *indices = FORMS[name]
    return function, torch.randn(target), torch.randn(values), *map(torch.tensor, indices)


def assert_ours_as_eager(function, *inputs, dynamic):
    program = Interpreted(exported(function, *inputs, dynamic=dynamic), "h100")
    (result,) = program.run("main", *(x.numpy() for x in inputs))
    assert torch.equal(torch.from_numpy(result), function(*inputs))


@pytest.mark.sweep
def test_a_negative_index_counts_from_the_end(assert_as_eager):
    function, target, values, _ = form("rows")
    assert_as_eager(function, target, values, torch.tensor([-1, 0, -7, 5], dtype=torch.int32))


@pytest.mark.sweep
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_form(assert_as_eager, name, dynamic):
    assert_as_eager(*form(name), dynamic=dynamic)


@pytest.mark.sweep
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_on_our_kernels(name, dynamic):
    assert_ours_as_eager(*form(name), dynamic=dynamic)


OWN_ROWS = {
    "slice": lambda x, at: x.index_put((at,), x[:2]),
    "computed": lambda x, at: (y := x + 1).index_put((at,), y[:2] * 2),
    "gathered": lambda x, at: x.index_put((at,), x[1 - at] + 1),
    "accumulated": lambda x, at: x.index_put((at,), x[: at.shape[0]], accumulate=True),
    "scattered": lambda x, at: x.scatter(0, at[:, None].expand(2, 8), x[:2]),
}


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    "name", ["slice", *(pytest.param(name, marks=pytest.mark.sweep) for name in [*OWN_ROWS][1:])]
)
def test_updates_from_the_target_are_its_old_rows(assert_as_eager, name, dynamic):
    assert_as_eager(OWN_ROWS[name], torch.randn(4, 8), torch.tensor([1, 0]), dynamic=dynamic)


@pytest.mark.sweep
@pytest.mark.parametrize("count", [2, 4])
def test_our_kernel_reads_the_old_rows_of_its_own_target(count):
    inputs = torch.randn(4, 8), torch.tensor([1, 0, 3, 2][:count])
    assert_ours_as_eager(lambda x, at: x.index_put((at,), x[:count]), *inputs, dynamic=False)


@pytest.mark.sweep
@pytest.mark.parametrize("open_input", range(3))
def test_one_size_may_be_static_where_the_others_are_not(open_input):
    def write(cache, values, at):
        cache.view(-1)[at.flatten()] = values.flatten()
        return cache + 1

    inputs = torch.randn(9, 8), torch.randn(2, 3), torch.tensor([[4, 70], [2, 9], [0, 33]])
    axes = [{0: torch.export.Dim.AUTO} if at == open_input else None for at in range(3)]
    program = export(Function(write), [x.clone() for x in inputs], (tuple(axes),))
    actual = ridgeline.load(ridgeline.compile(program)).main(*(x.clone() for x in inputs))
    assert torch.equal(actual, write(*inputs))


@pytest.mark.sweep
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cache_is_not_copied(dynamic):
    def write(cache, at, rows):
        cache[:, :, at] = rows * 2
        return cache.sum(2)

    inputs = torch.randn(4, 3, 64, 16), torch.tensor([3, 4]), torch.randn(4, 3, 2, 16)
    report = ridgeline.compile(exported(write, *inputs, dynamic=dynamic), target="h100").report
    assert report.transfers == ()
    launched = [site.kernel for site in report.dispatches if site.merged_into is None]
    assert launched == ["scatter", "reduction"]

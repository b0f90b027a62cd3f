"""PyTorch's scatters against eager PyTorch, on the CPU and on our kernels."""

import pytest

import ridgeline
from support.interpreting import Interpreted
from support.pytorch import Function, export, exported, torch

pytestmark = [pytest.mark.sweep, pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")]
aten = torch.ops.aten


def by_rows(x, rows, values, _):
    return (
        x.index_put((rows - 7,), values, accumulate=True),
        x.T.index_add(-1, rows.int(), values.T, alpha=-2),
        x.index_reduce(0, rows, values, "amin", include_self=False),
        x.index_reduce(0, rows, values, "mean"),
        x.scatter_add(0, rows[:, None].expand_as(values), values),
        x.scatter_reduce(0, rows[:, None].expand_as(values), values, "mean", include_self=False),
    )


def by_elements(x, _, values, at):
    return (
        x.scatter_add(0, at, values),
        x.scatter_reduce(1, at[:5] % 4, values, "prod"),
        x.long().scatter_reduce(0, at, (values * 9).long(), "amax", include_self=False),
        x.long().scatter_reduce(0, at, (values * 9).long(), "mean"),
        x.scatter(0, at, 2.5),
        x.scatter(0, at, values),
    )


def counting(x, rows, values, _):
    gradients = [aten.embedding_dense_backward(values, rows, 7, 3, by) for by in (False, True)]
    return *gradients, torch.histc(values, 5, -1, 1), torch.histc(x, 3)


def inputs():
    torch.manual_seed(0)
    return torch.randn(7, 4), torch.randint(6, (30,)), torch.randn(30, 4), torch.randint(6, (9, 3))


each_form = pytest.mark.parametrize("function", [by_rows, by_elements, counting])
static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True])


@each_form
@static_and_dynamic
def test_as_eager(assert_as_eager, function, dynamic):
    assert_as_eager(function, *inputs(), dynamic=dynamic)


@each_form
@static_and_dynamic
def test_on_our_kernels(function, dynamic):
    program = Interpreted(exported(function, *inputs(), dynamic=dynamic), "h100")
    results = program.run("main", *(x.numpy() for x in inputs()))
    torch.testing.assert_close([*map(torch.from_numpy, results)], [*function(*inputs())])


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("open_input", range(3))
def test_one_size_of_an_accumulating_index_put_may_be_dynamic(open_input, target):
    def add(x, values, at):
        return x.flatten().index_put((at.flatten(),), values.flatten(), accumulate=True)

    given = torch.randn(9, 8), torch.randn(2, 3), torch.tensor([[4, 70], [2, 4], [0, -2]])
    axes = [{0: torch.export.Dim.AUTO} if at == open_input else None for at in range(3)]
    program, arrays = export(Function(add), given, (tuple(axes),)), [x.numpy() for x in given]
    if target == "cpu":
        actual = ridgeline.load(ridgeline.compile(program)).main(*arrays)
    else:
        (actual,) = Interpreted(program, target).run("main", *arrays)
    torch.testing.assert_close(torch.from_numpy(actual), add(*given))


@pytest.mark.parametrize(("dim", "shape"), [(0, (130, 72)), (1, (1100, 8)), (1, (5, 40, 50))])
def test_lines_are_sorted_apart_in_one_launch(dim, shape):
    target = torch.zeros(*shape[:dim], 9, *shape[dim + 1 :])
    given = target, torch.randint(9, shape), torch.randint(9, shape).float()
    program = Interpreted(exported(lambda x, *rest: x.scatter_add(dim, *rest), *given), "h100")
    (result,) = results = program.run("main", *(x.numpy() for x in given))
    assert torch.equal(torch.from_numpy(result), target.scatter_add(dim, *given[1:]))
    assert ["_sort" in launch.name for launch in results.launches].count(True) == 1


@static_and_dynamic
def test_jagged_to_padded_and_back(assert_as_eager, dynamic):
    def there_and_back(rows, offsets):
        padded = aten._jagged_to_padded_dense_forward(rows, [offsets], [4], -1.0)
        return padded, aten._padded_dense_to_jagged_forward(padded * 2, [offsets], rows.shape[0])

    assert_as_eager(
        there_and_back, torch.randn(9, 5), torch.tensor([0, 3, 3, 7, 9]), dynamic=dynamic
    )


@each_form
def test_they_compile_for_a_gpu_without_our_kernels(function):
    program = exported(function, *inputs())
    report = ridgeline.compile(program, target="h100", flags=["--ridge-kernels=off"]).report
    assert {site.kernel for site in report.dispatches} == {"iree"}


def test_a_slice_with_a_dynamic_bound_is_assigned(assert_as_eager):
    def assign(x, y):
        head, tail = x.clone(), x.clone()
        head[: y.shape[0]], tail[y.shape[0] :] = y, 1
        return head, tail

    assert_as_eager(assign, torch.randn(9, 4), torch.randn(3, 4), dynamic=True)


def test_the_last_of_many_repeated_indices_counts_on_the_cpu():
    at, values = torch.zeros(40_000, 1, dtype=torch.long), torch.arange(40_000.0)[:, None]
    program = exported(lambda x, *update: x.scatter(0, *update), torch.zeros(2, 1), at, values)
    module = ridgeline.load(ridgeline.compile(program))
    assert {module.main(torch.zeros(2, 1), at, values)[0].item() for _ in range(20)} == {39_999}

"""Each rule, against eager PyTorch. Ops share programs, since compiling one takes a second."""

from math import inf, nan

import pytest

from support import pytorch
from support.pytorch import torch

F, aten = torch.nn.functional, torch.ops.aten
static_and_dynamic = pytest.mark.parametrize(
    "dynamic", [pytest.param(False, marks=pytest.mark.sweep), True], ids=["static", "dynamic"]
)


def flags(*shape):
    return torch.rand(shape) > 0.4


@static_and_dynamic
def test_numbers_quotients_and_odd_ranks(assert_as_eager, dynamic):
    def function(half, ones, tenths, batch):
        counted = torch.arange(0.5, 3000, dtype=torch.bfloat16)
        quotients = ones // tenths, -ones // 0.1, torch.div(half, half[0], rounding_mode="floor")
        products = ones @ batch, batch.mT @ ones
        return half * 1e5, half / 1e5, counted, *quotients, *products, ones[0].softmax(0)

    half = torch.tensor([1e-3, 0.25, -0.5]).half()
    inputs = half, torch.ones(3), torch.tensor([0.1, -0.1, 0.5]), torch.randn(2, 3, 4)
    assert_as_eager(function, *inputs, dynamic=dynamic)


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.sweep)]
)
def test_floor_division_where_the_quotient_rounds(assert_as_eager, dtype):
    pairs = (1, 0.1), (-1, inf), (1, -inf), (1, inf), (-1e-30, 1e30), (-0.0, 3), (5, 0), (nan, 1)
    pairs += (inf, 2), (inf, 0)
    assert_as_eager(torch.floor_divide, *torch.tensor(pairs, dtype=dtype).T.contiguous())


def test_bitwise_operators(assert_as_eager):
    def operators(p, q, m, n):
        return p & q, p | q, p ^ q, p & True, m & n, m | 5, m ^ 9, m << n, m >> n, m << 2, p & m

    numbers = torch.randint(-99, 99, (5, 6), dtype=torch.int32), torch.randint(9, (6,))
    assert_as_eager(operators, flags(4, 1, 6), flags(5, 1), *numbers)


@pytest.mark.sweep
@static_and_dynamic
def test_diff(assert_as_eager, dynamic):
    def differences(x, p):
        joined = torch.diff(x, dim=0, prepend=x[:1] - 1, append=x[2:4])
        return torch.diff(x), torch.diff(x, n=2), joined, torch.diff(p)

    assert_as_eager(differences, torch.randn(7, 9), flags(11), dynamic=dynamic)


@static_and_dynamic
def test_scatters_add_repeated_indices(assert_as_eager, dynamic):
    def scatters(table, rows, values):
        by_column = table.T.index_add(-1, rows.int(), values.T, alpha=-2)
        gradients = [aten.embedding_dense_backward(values, rows, 7, 3, by) for by in (False, True)]
        return table.index_add(0, rows, values), by_column, *gradients

    inputs = torch.randn(7, 4), torch.randint(7, (30,)), torch.randn(30, 4)
    assert_as_eager(scatters, *inputs, dynamic=dynamic)


@pytest.mark.sweep
def test_histc_counts_its_upper_edge_and_nothing_outside(assert_as_eager):
    def histograms(x, same):
        return torch.histc(x, 8, 0, 7), torch.histc(x, 5), torch.histc(same, 3)

    assert_as_eager(histograms, torch.randint(-2, 10, (9, 20)).float(), torch.full((4,), 2.0))


@pytest.mark.sweep
@static_and_dynamic
def test_embedding_bags_in_every_mode(assert_as_eager, dynamic):
    def bags(table, rows, offsets, weights):
        return (
            *(F.embedding_bag(rows, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
            F.embedding_bag(rows, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(rows, table, offsets, mode="mean", padding_idx=2),
            F.embedding_bag(rows, table, offsets, mode="max", include_last_offset=True),
        )

    offsets = torch.tensor([0, 0, 3, 3, 4, 15, 20, 20])
    inputs = torch.randn(5, 6), torch.randint(5, (20,)), offsets, torch.randn(20)
    assert_as_eager(bags, *inputs, dynamic=dynamic)


@static_and_dynamic
@pytest.mark.sweep
def test_a_bags_padding_may_count_from_the_end(assert_as_eager, dynamic):
    def bags(*inputs):
        return tuple(F.embedding_bag(*inputs, padding_idx=at) for at in (-1, -4, None))

    inputs = torch.arange(12) % 5, torch.randn(5, 6), torch.tensor([0, 3, 10])
    assert_as_eager(bags, *inputs, dynamic=dynamic)


@pytest.mark.sweep
def test_bags_of_doubles(assert_as_eager):
    assert_as_eager(F.embedding_bag, torch.randint(5, (4, 3)), torch.randn(5, 6).double())


@pytest.mark.sweep
def test_scaled_mm(assert_as_eager):
    def products(a, b, one, by_row, by_column, bias):
        a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T
        whole = torch._scaled_mm(a, b, one, one, bias, out_dtype=torch.bfloat16)
        if not torch.compiler.is_exporting():  # Not every PyTorch scales rows on the CPU.
            return whole, (a.float() * by_row) @ (b.float() * by_column)
        return whole, torch._scaled_mm(a, b, by_row, by_column, out_dtype=torch.float32)

    scales = torch.tensor(0.5), torch.rand(16, 1), torch.rand(1, 48)
    bias = torch.randint(-9, 9, (48,)).bfloat16()
    a, b = (torch.randint(-2, 3, (rows, 32)).float() for rows in (16, 48))
    assert_as_eager(products, a, b, *scales, bias)


def test_grouped_mm_with_an_empty_group(assert_as_eager):
    rows, weights = (torch.randint(-3, 4, shape).bfloat16() for shape in ((24, 16), (4, 16, 8)))
    assert_as_eager(torch._grouped_mm, rows, weights, torch.tensor([5, 5, 17, 24]).int())


@pytest.mark.sweep
def test_weight_norm(assert_as_eager):
    def norms(v, first, last):
        whole, middle = first[0, 0, 0], v[:1, :, :1]
        by_axis = (first, 0), (last, 2), (whole, -1), (middle, -2)
        of_a_vector = torch._weight_norm(v[0, 0], last[0, 0], 0)
        return *(torch._weight_norm(v, *each) for each in by_axis), of_a_vector

    assert_as_eager(norms, torch.randn(3, 4, 5), torch.randn(3, 1, 1), torch.randn(1, 1, 5))


@pytest.mark.sweep
def test_attention_broadcasts_its_operands(assert_as_eager):
    def attend(q, k, v, mask):
        sdpa = F.scaled_dot_product_attention
        return (
            sdpa(q, k, v, mask[0]),
            sdpa(q, k, v, mask.float()),
            sdpa(q[0, 0], k[0, 0], v[0, 0], mask[0]),
            sdpa(q, k[:1], v[0]),
            sdpa(q.repeat(1, 2, 1, 1), k, v, mask.repeat(2, 1, 1), enable_gqa=True),
            aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=True, scale=0.3)[0],
        )

    q, k, v = torch.randn(2, 3, 10, 16), torch.randn(2, 3, 12, 16), torch.randn(2, 3, 12, 16)
    assert_as_eager(attend, q, k, v, flags(3, 10, 12))


@static_and_dynamic
def test_an_attention_row_without_keys_is_zeros(assert_as_eager, dynamic):
    def attend(q, k, v, mask):
        assert q.shape[-1] == v.shape[-1] == 16  # This keeps the head size static.
        masks = mask, torch.where(mask, 0.0, -inf)
        return tuple(F.scaled_dot_product_attention(q, k, v, each) for each in masks)

    q, k, v = torch.randn(3, 2, 4, 40, 16)
    q[0, 0, 30, 0] = nan
    left_padded = (torch.arange(40) >= torch.tensor([0, 17])[:, None, None, None]).expand(
        2, 1, 40, 40
    )
    assert_as_eager(attend, q, k, v, left_padded.tril(), dynamic=dynamic)


@pytest.mark.sweep
def test_a_row_of_the_lowest_finite_bias_attends_to_all_keys():
    bias = torch.zeros(2, 1, 40, 40).index_fill(2, torch.arange(5), torch.finfo().min)
    inputs = *torch.randn(3, 2, 4, 40, 16), bias
    pytorch.assert_as_eager(F.scaled_dot_product_attention, *inputs, dynamic=True)


@pytest.mark.sweep
def test_attention_with_long_heads_and_large_f16_scores():
    def attend(q, k, v, mask):
        narrow = (x.half() for x in (q[..., :16] * 30, k[..., :16], v))
        sdpa = F.scaled_dot_product_attention
        return sdpa(q, k, v, mask), sdpa(*narrow)

    torch.manual_seed(0)
    inputs = *torch.randn(3, 1, 2, 40, 136), flags(40, 40) & flags(40, 1)
    pytorch.assert_as_eager(attend, *inputs, rtol=2e-3, atol=2e-3)


def test_floats_become_unsigned_bytes(assert_as_eager):
    assert_as_eager(lambda x: x.to(torch.uint8).int(), torch.arange(256) + 0.5)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_first_nan_is_the_extremum(assert_as_eager, dtype):
    def extrema(x):
        whole = x.argmax(), x[3:].argmin(keepdim=True)
        return x.argmax(-1), x.argmin(-1), *whole, *x.max(1), *x.min(0, keepdim=True)

    x = torch.randn(6, 50)
    x[0, [7, 20]], x[1, [3, 9, 30]], x[2] = nan, torch.tensor([inf, -inf, -nan]), -inf
    x[3], x[3, 0], x[4] = 0.0, -0.0, x[4].round()
    assert_as_eager(extrema, x.to(dtype), dynamic=dtype is torch.float32)


@pytest.mark.sweep
def test_long_f16_sums_and_norms_are_computed_in_f32(assert_as_eager):
    def reductions(x, large):
        pooled = (F.adaptive_avg_pool2d(x.view(1, 2, 64, 64), size) for size in (1, (2, 4), 3))
        normalized = F.layer_norm(large, large.shape[1:]), F.rms_norm(large, large.shape[1:])
        return x.sum(), x.sum(1), x.mean(1), x.cumsum(1), x.softmax(1), *pooled, *normalized

    assert_as_eager(
        reductions, (torch.rand(2, 4096) + 1).half(), (torch.randn(3, 768) * 900).half()
    )


@pytest.mark.sweep
@static_and_dynamic
def test_adaptive_windows_may_be_uneven_or_overlap(assert_as_eager, dynamic):
    def pooled(x):
        return F.adaptive_avg_pool2d(x, (3, 5)), F.adaptive_avg_pool1d(x[0], 9)

    x = torch.randn(2, 3, 10, 7)
    x[1, 1, 4, 6] = torch.inf
    assert_as_eager(pooled, x, dynamic=dynamic)


def test_f64_arguments_and_results(assert_as_eager):
    x = torch.tensor([1.0, 1e-6, 1 + 1e-12], dtype=torch.float64)
    assert_as_eager(lambda x: (x.float(), x * 3 - 1), x, rtol=1e-15, atol=0)


def test_clamps_and_extrema_keep_a_nan(assert_as_eager):
    def bounded(x, y, p, n):
        by_numbers = x.clamp(0, 1), x.clamp(max=-1), x.half().clamp_min(2), F.relu6(x), n.clamp(0.5)
        by_tensors = x.clamp(y, y + 1), x.maximum(y), torch.min(x[:, None], y), torch.max(n, y)
        return *by_numbers, *by_tensors, F.hardtanh(x), p.clamp(min=~p), torch.max(n, n.flip(0))

    x = torch.tensor([nan, 1.5, -inf, 7, -2])
    assert_as_eager(bounded, x, x.roll(1), x > 0, torch.arange(5), dynamic=True)


def test_sorts_put_nan_above_every_number(assert_as_eager):
    def sorts(x):
        return *x.sort(stable=True), x.argsort(descending=True, stable=True), x.topk(3).values

    assert_as_eager(sorts, torch.tensor([3, nan, 1, inf, 1, nan, -inf]))


@pytest.mark.sweep
def test_a_masked_index_counts_from_the_end(assert_as_eager):
    def gather(x, mask, index):
        return aten._unsafe_masked_index(x, mask, [index], 7.0)

    mask, index = torch.tensor([True, True, False, False]), torch.tensor([-1, 2, 99, -99])
    assert_as_eager(gather, torch.arange(5.0), mask, index, dynamic=True)


def test_numbers_are_rounded_to_nearest(assert_as_eager):
    def with_numbers(x, image):
        resized = (F.interpolate(image, 6), F.interpolate(image, 5, mode="nearest-exact"))
        flags = torch.full((2,), 6, dtype=torch.bool), torch.full_like(x > 0, 0.5)
        return x == 0.1, x > 0.1, (x * 0.1 * 100).floor(), *resized, *flags

    assert_as_eager(with_numbers, torch.tensor([0.1, 1, 3]), torch.arange(4.0).view(1, 1, 4))


def test_powers_angles_and_remainders_over_their_whole_domains(assert_as_eager):
    def functions(x, large):
        column = x[:, None]
        return column**x, column.atan2(x), column.fmod(x), large.fmod(3), x.isfinite()

    x = torch.tensor([nan, inf, -inf, 0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -2.5])
    assert_as_eager(functions, x, torch.tensor([1e10, -1e10]))

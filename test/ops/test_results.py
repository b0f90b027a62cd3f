"""On the CPU, where the ops are expanded for IREE."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ridgeline import ops
from support.ads import assert_same_bits, batches, corruptions, list_arguments

each_mode = pytest.mark.parametrize("broadcast", [False, True], ids=["plain", "broadcast"])


def call_indices(arguments, broadcast, **options):
    return ops.reorder_batched_ad_indices(*arguments[:5], broadcast, *arguments[5:], **options)


@pytest.mark.sweep
def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/reorder.py"))
    assert capsys.readouterr().out.count("[0 1 3 5 5 6 9] [10 11 12 14 15 13 16 17 18]") == 2


def test_a_broadcast_worked_out_on_paper():
    lengths, batch_offsets = np.int32([2, 1, 1, 3]), np.int32([0, 2, 3])
    reordered = ops.reorder_batched_ad_lengths(lengths, batch_offsets, 3, broadcast_lengths=True)
    assert reordered.tolist() == [2, 2, 1, 1, 1, 3]
    before, after = map(ops.asynchronous_complete_cumsum, (lengths, reordered))
    arguments = [before, np.arange(10, 17), after, batch_offsets, 3]
    expected = [10, 11, 10, 11, 13, 12, 12, 14, 15, 16]
    assert call_indices([*arguments, 10], True).tolist() == expected
    assert call_indices([*arguments, 12], True).tolist() == [*expected, 0, 0]


@pytest.mark.parametrize(("broadcast", "padding"), [(False, 0), (True, 0), (False, 3)])
def test_lengths(broadcast, padding):
    for batch in batches(broadcast):
        ads = batch.total_ads
        slots = ads + padding if ads and padding else 0
        arguments = batch.lengths.astype(np.int32), batch.batch_offsets.astype(np.int32), ads
        found = ops.reorder_batched_ad_lengths(*arguments, broadcast, slots)
        assert_same_bits(found, batch.reordered_lengths(slots).astype(np.int32))


@each_mode
@pytest.mark.parametrize(
    ("dtypes", "offsets"),
    [
        ((np.int64, np.float64), np.int32),
        ((np.int32, np.float32), np.int64),
        pytest.param((np.float16, ml_dtypes.bfloat16), np.int32, marks=pytest.mark.sweep),
    ],
)
def test_indices(dtypes, offsets, broadcast):
    for dtype in dtypes:
        for batch in batches(broadcast):
            arguments = list_arguments(batch, dtype, offsets)
            assert_same_bits(call_indices(arguments, broadcast), batch.reordered(arguments[1]))


@pytest.mark.parametrize("width", [0, 1, 5])
def test_embeddings(width):
    for batch in batches(broadcast=False):
        arguments = list_arguments(batch, np.uint8, row=(width,))
        found = ops.reorder_batched_sequence_embeddings(*arguments)
        assert_same_bits(found, batch.reordered(arguments[1]))


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_running_sum(count):
    lengths = np.arange(2 * count, dtype=np.int32)[::2]
    assert ops.asynchronous_complete_cumsum(lengths).tolist() == [0, *np.cumsum(lengths)]


@each_mode
def test_unchecked_offsets_yield_only_zeros_and_elements_of_the_input(broadcast):
    good = list_arguments(list(batches(broadcast))[-1], np.int64)
    for arguments in corruptions(good, [0, 2, 3], 30):
        found = call_indices(arguments, broadcast, check=False)
        assert np.isin(found, [0, *good[1]]).all()


def test_pytorch_tensors_give_a_pytorch_tensor():
    torch = pytest.importorskip("torch")
    batch = list(batches(broadcast=False))[-1]
    before, _, after, batch_offsets, ads = list_arguments(batch, np.int16)
    data = torch.randn(int(before[-1]), dtype=torch.bfloat16)
    found = ops.reorder_batched_ad_indices(torch.tensor(before), data, after, batch_offsets, ads)
    assert torch.equal(found, batch.reordered(data, torch))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_lengths_may_be_any_floats_and_a_negative_batch_size_means_no_padding(dtype):
    values, batch_offsets = np.array([1.5, -2, 0, 1, 2, 3], dtype), np.int32([0, 2, 3])
    found = ops.reorder_batched_ad_lengths(values, batch_offsets, 3, max_batch_size=-1)
    assert_same_bits(found, np.array([1.5, -2, 2, 0, 1, 3], dtype))

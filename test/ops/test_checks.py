"""Bad arguments are refused before anything is compiled."""

import re

import numpy as np
import pytest

from ridgeline import RidgelineError, ops

LENGTHS = {
    "cat_ad_lengths": np.int32([1, 2, 0, 1, 2, 3]),
    "batch_offsets": np.int32([0, 2, 3]),
    "num_ads_in_batch": 3,
}
INDICES = {
    "cat_ad_offsets": np.int32([0, 1, 3, 3, 4, 6, 9]),
    "cat_ad_indices": np.arange(9),
    "reordered_cat_ad_offsets": np.int32([0, 1, 3, 5, 5, 6, 9]),
    "batch_offsets": np.int32([0, 2, 3]),
    "num_ads_in_batch": 3,
}
BROADCAST = {
    "cat_ad_offsets": np.int32([0, 2, 3, 4, 7]),
    "reordered_cat_ad_offsets": np.int32([0, 2, 4, 5, 6, 7, 10]),
    "broadcast_indices": True,
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"cat_ad_offsets": np.int32([0, 1, 3, 2, 1, 6, 9])},
            "cat_ad_offsets[3] is 2, but the entry before it is 3",
        ),
        (
            {"cat_ad_offsets": np.int32([0, 1, 3, 3, 40, 6, 9])},
            "cat_ad_offsets[4] is 40, but cat_ad_indices ends at 9",
        ),
        (
            {"cat_ad_offsets": np.int32([1, 1, 3, 3, 4, 6, 9])},
            "cat_ad_offsets[0] is 1, but offsets must start at 0",
        ),
        (
            {"reordered_cat_ad_offsets": INDICES["cat_ad_offsets"]},
            "reordered_cat_ad_offsets[3] is 3, but must be 5: list 2 is list 4",
        ),
        (
            {"batch_offsets": np.int32([0, 2, 2])},
            "batch_offsets[2] is 2, but it must end at num_ads_in_batch, which is 3",
        ),
        (
            {"batch_offsets": np.int32([0, 5, 3])},
            "batch_offsets[1] is 5, but num_ads_in_batch is 3",
        ),
        (
            {**BROADCAST, "num_indices_after_broadcast": 6},
            "reordered_cat_ad_offsets[5] is 7, but num_indices_after_broadcast is 6",
        ),
        (BROADCAST, "num_indices_after_broadcast must be from 0 to 2^48, but is -1"),
        (
            {"num_ads_in_batch": 4},
            "cat_ad_offsets describes 6 lists, which is not a multiple of the 4 ads",
        ),
        ({"num_ads_in_batch": 3.0}, "num_ads_in_batch must be an integer, not float"),
        (
            {"reordered_cat_ad_offsets": np.int32([0, 9])},
            "has 2 entries, but 2 tables of 3 ads need 7",
        ),
        ({"reordered_cat_ad_offsets": np.int64([0, 9])}, "must have one type, but are i32 and i64"),
        ({"batch_offsets": np.int32([])}, "batch_offsets is empty"),
        (
            {"batch_offsets": np.float32([0, 2, 3])},
            "batch_offsets must be int32 or int64, but is tensor<3xf32>",
        ),
        ({"batch_offsets": [0, 2, 3]}, "batch_offsets must be a tensor, not list"),
        ({"cat_ad_indices": np.zeros((3, 3))}, "cat_ad_indices must be 1-D"),
        (
            {"cat_ad_indices": np.zeros(9, np.complex128)},
            "elements must have 1, 2, 4 or 8 bytes, not 16",
        ),
    ],
)
def test_a_bad_argument_for_indices_is_named(changes, message):
    with pytest.raises(RidgelineError, match=re.escape(message)):
        ops.reorder_batched_ad_indices(**{**INDICES, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cat_ad_lengths": np.int32([1, 2, -1, 1, -2, 3])}, "cat_ad_lengths[2] is -1"),
        ({"max_batch_size": 2}, "max_batch_size is 2, which is less than the 3 ads"),
        ({"max_batch_size": 4, "broadcast_lengths": True}, "cannot be combined"),
        ({"num_ads_in_batch": 0}, "6 lists, which is not a multiple of the 0 ads"),
    ],
)
def test_a_bad_argument_for_lengths_is_named(changes, message):
    with pytest.raises(RidgelineError, match=re.escape(message)):
        ops.reorder_batched_ad_lengths(**{**LENGTHS, **changes})


def test_embeddings_use_their_own_names():
    before, _, after, batch_offsets, ads = INDICES.values()
    with pytest.raises(RidgelineError, match="is 9, but cat_sequence_embeddings ends at 8"):
        ops.reorder_batched_sequence_embeddings(before, np.zeros((8, 2)), after, batch_offsets, ads)

import ml_dtypes
import numpy as np
import pytest

from ridgeline.bench.module_inputs import InputMaker
from ridgeline.errors import RidgelineError
from ridgeline.formats.report import Signature, ValueType
from ridgeline.runtime.signatures import ANY_TENSOR

FLOATS, IDS = ValueType("bf16", (None, 3)), ValueType("si64", (2, None))


def make(types, given=(), **options):
    maker = InputMaker(lambda position, axis: 10 * position + axis + 40, **options)
    return maker.make(Signature("main", tuple(types), ()), given)


def test_the_signature_is_enough():
    types = [FLOATS, IDS, ValueType("i1", (64,)), ValueType("f32", ()), ValueType("index")]
    floats, ids, mask, single, scalar = inputs = make(types)
    assert [i.spelling for i in inputs] == ["40x3xbf16", "2x51xsi64=0", "64xi1", "f32", "index=0"]
    assert floats.value.dtype == ml_dtypes.bfloat16
    assert 0.5 < floats.value.astype(float).std() < 1.5
    assert (ids.value.dtype, ids.value.any(), ids.is_zeroed) == (np.int64, False, True)
    assert set(mask.value) == {False, True}
    assert (type(single.value), single.value.shape, scalar.value) == (np.ndarray, (), 0)


def test_indices_fill_the_given_range_as_far_as_their_type_allows():
    (ids,) = make([IDS], index_limit=5)
    assert set(ids.value.flat) == set(range(5))
    (narrow,) = make([ValueType("i8", (4096,))], index_limit=1000)
    assert (narrow.value.min(), narrow.value.max()) == (0, 127)


@pytest.mark.parametrize(
    ("declared", "text", "value"),
    [
        (IDS, "2x1xi64=7", [[7], [7]]),
        (IDS, "2x2xi64=[1 2][3,4]", [[1, 2], [3, 4]]),
        (ValueType("i32"), "-3", -3),
        (ValueType("f32"), "f32=0.5", 0.5),
    ],
)
def test_values_can_be_spelled_out(declared, text, value):
    assert np.asarray(make([declared], [text])[0].value).tolist() == value


def test_a_saved_bf16_array_gets_its_type_back(tmp_path):
    array = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", array)
    (loaded,) = make([FLOATS], [f"@{tmp_path}/x.npy"])
    assert (loaded.spelling, loaded.value.tolist()) == ("2x3xbf16", array.tolist())


@pytest.mark.parametrize(
    ("types", "given", "message"),
    [
        ([FLOATS, IDS], ["1x3xbf16"], "once for each of the 2 inputs of main"),
        ([FLOATS], ["?x3xbf16"], "input 0 of main: .* needs a number"),
        ([FLOATS], ["@missing.npy"], "cannot read missing.npy"),
        ([FLOATS], [f"@{__file__}"], "is not a .npy file"),
        ([FLOATS], [f"{2**62}x3xbf16"], "input 0 of main: .*too big"),
        ([IDS], ["2x2xi64=1 2 3"], "expected 1 or 4 numbers, got 3"),
        ([IDS], ["2x2xi8=300"], "300 out of bounds"),
        ([ValueType("i32")], ["0.5"], "'0.5' is not a number of type i32"),
        ([ANY_TENSOR], [], "does not record its shape"),
        ([ValueType("!util.list<i32>")], [], "cannot be made"),
    ],
)
def test_bad_inputs_are_named(types, given, message):
    with pytest.raises(RidgelineError, match=message):
        make(types, given)

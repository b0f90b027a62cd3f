import json
import zipfile

import pytest

from ridgeline.errors import RidgelineError
from ridgeline.formats import pack as pack_module
from ridgeline.formats.pack import Build, Manifest, Pack, PackedCase, write_pack
from ridgeline.measure.packs import open_pack, with_backends

BUILD = Build(backend="ridgeline", ours=True, module="0.vmfb", function="f")
CASE = PackedCase("gemm", {"m": 1}, (BUILD,), ("torch",))
PACK = Pack(Manifest("h100", "cuda", True, (CASE,)), {"0.vmfb": bytes(range(256)) * 8})


@pytest.fixture
def path(tmp_path):
    write_pack(PACK, tmp_path / "a.pack")
    return tmp_path / "a.pack"


def test_round_trip(path):
    assert open_pack(path) == PACK


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 3', "upgrade Ridgeline"),
        ('"format": 2', '"format": ', "is damaged"),
        ('"timed": true', '"timed": 1', "Expected `bool`, got `int` - at `..timed`"),
        ('"gemm"', '"fft"', "there is no operator 'fft'"),
        ('"m": 1', '"m": "1 + 1"', "m must be a whole number"),
        ('"torch"', '"jax"', "there is no back end 'jax'"),
        ('"ridgeline"', json.dumps("=1+1"), "cannot name a back end"),
        ('"0.vmfb"', '"1.vmfb"', "no item named '1.vmfb'"),
    ],
)
def test_bad_manifests(path, old, new, message):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old.encode(), new.encode()))
    with pytest.raises(RidgelineError, match=message):
        open_pack(path)


def test_damage_to_any_byte_is_harmless_or_reported(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([~whole[position] & 255]) + whole[position + 1 :])
        try:
            assert open_pack(path) == PACK
        except RidgelineError as error:
            assert str(path) in str(error) and not str(error).endswith(": ")


def test_truncated_and_missing_files(path):
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(RidgelineError, match="is damaged"):
        open_pack(path)
    with pytest.raises(RidgelineError, match="No such file"):
        open_pack(path.with_name("absent"))


def test_the_unpacked_size_is_limited(path, monkeypatch):
    monkeypatch.setattr(pack_module, "MAX_UNPACKED_BYTES", 2000)
    assert path.stat().st_size < 2000
    with pytest.raises(RidgelineError, match="is too large"):
        open_pack(path)


def test_choosing_back_ends():
    assert with_backends(PACK.manifest, None, ["torch"]).backends == ["ridgeline"]
    assert with_backends(PACK.manifest, ["copy"], []).backends == ["copy"]
    with pytest.raises(RidgelineError, match="the pack has no back end 'iree'"):
        with_backends(PACK.manifest, ["iree"], [])

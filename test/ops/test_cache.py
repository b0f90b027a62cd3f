import subprocess
import sys

import numpy as np
import pytest

from ridgeline import RidgelineError, ops
from ridgeline.formats import cache as shared
from ridgeline.ops import cache

WITHOUT_COMPILER = """
import sys
sys.modules["iree.compiler"] = None
import numpy as np, ridgeline
print(ridgeline.ops.asynchronous_complete_cumsum(np.int64([1, 2, 3])))
try:
    ridgeline.ops.asynchronous_complete_cumsum(np.int32([1]))
except ridgeline.RidgelineError as error:
    print(error)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "cache"))
    cache._load.cache_clear()
    return tmp_path / "cache"


@pytest.mark.sweep
def test_a_filled_cache_serves_a_host_without_the_compiler(folder):
    assert ops.precompile("cpu", offset_types=["int64"], batch_offset_types=[]) == folder
    run = subprocess.run([sys.executable, "-c", WITHOUT_COMPILER], capture_output=True, text=True)
    served, missing = run.stdout.splitlines()
    assert served == "[0 1 3 6]"
    assert "cannot run ridge.complete_cumsum (tensor<?xi32>)" in missing
    assert "precompile('cpu')" in missing


def test_precompile_makes_what_the_ops_ask_for(folder, monkeypatch):
    made, asked = [], []
    monkeypatch.setattr(cache, "_compile", lambda program, _: made.append(program) or b"")
    ops.precompile("h200", element_bytes=[8], offset_types=["int32"])
    assert len(list(folder.glob("ops-1/sm_90a/*.vmfb"))) == 10

    monkeypatch.setattr(
        ops.operands.Operands, "call", lambda _, call, __: asked.append(call.program)
    )
    one, offsets = np.int32([1]), np.int32([0, 1])
    ops.asynchronous_complete_cumsum(one)
    for lengths in one, np.ones(1):
        ops.reorder_batched_ad_lengths(lengths, offsets, 1, max_batch_size=2)
    ops.reorder_batched_sequence_embeddings(offsets, np.ones((1, 2)), offsets, offsets, 1)
    for broadcast in (False, True):
        for lengths in one, np.ones(1):
            ops.reorder_batched_ad_lengths(lengths, offsets, 1, broadcast)
        ops.reorder_batched_ad_indices(offsets, np.ones(1), offsets, offsets, 1, broadcast, 1)
    assert sorted(asked) == sorted(made)


def test_a_damaged_module_is_compiled_again(folder):
    ops.precompile("cpu", offset_types=["int32"], batch_offset_types=[])
    (path,) = folder.rglob("*.vmfb")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert ops.asynchronous_complete_cumsum(np.int32([4])).tolist() == [0, 4]
    assert len(path.read_bytes()) == len(whole)


@pytest.mark.parametrize(
    "name",
    [
        "passes/lowering/flow_executables.py",
        "kernels/families/family.py",
        "driver/flags.py",
        "ir/sizes.py",
    ],
)
def test_another_release_has_other_modules(name, tmp_path, monkeypatch):
    sources, changed = shared._generator_sources(), tmp_path / "changed.py"
    changed.write_text(sources[name].read_text() + "\n")
    before = shared.generator_digest()
    monkeypatch.setattr(shared, "_generator_sources", lambda: sources | {name: changed})
    assert shared.generator_digest.__wrapped__() != before


def test_a_cache_that_cannot_be_written_stops_only_precompile(folder):
    folder.write_text("a file")
    assert ops.asynchronous_complete_cumsum(np.int32([4])).tolist() == [0, 4]
    with pytest.raises(RidgelineError, match=r"cannot write .*ops-1"):
        ops.precompile("cpu")


def test_the_ops_work_with_the_cache_off(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("RIDGELINE_CACHE", "off")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert ops.asynchronous_complete_cumsum(np.int32([4])).tolist() == [0, 4]
    assert not list(tmp_path.iterdir())
    with pytest.raises(RidgelineError, match="RIDGELINE_CACHE is off"):
        ops.precompile("cpu")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "../h100"}, "is not a target"),
        ({"target": "h1000"}, "unknown target 'h1000'"),
        ({"target": "cpu", "offset_types": ["int8"]}, "must be 'int32' or 'int64', not 'int8'"),
        ({"target": "cpu", "element_bytes": [3]}, "1, 2, 4 or 8 bytes, not 3"),
    ],
)
def test_bad_requests(folder, arguments, message):
    with pytest.raises(RidgelineError, match=message):
        ops.precompile(**arguments)

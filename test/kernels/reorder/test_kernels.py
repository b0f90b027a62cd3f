"""The generated kernels in the interpreter, which faults on any access outside a buffer."""

from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ridgeline.bench.fbgemm_stand_in import FbgemmStandIn
from ridgeline.driver.api import read_at_flow
from ridgeline.formats.picks import Pick
from ridgeline.ir.dtypes import BF16, F16, F32, I8, I32, I64
from ridgeline.measure.backends import find_backend
from ridgeline.measure.operators.ragged import AdBatch
from ridgeline.ops import programs
from ridgeline.passes.pipeline import run_pipeline
from support.ads import assert_same_bits, batches, corruptions, list_arguments, random_bits
from support.interpreter import Fault, Program
from support.interpreting import Interpreted

# By function: the data's type, in MLIR and NumPy, the offsets' type, and whether it broadcasts.
INDICES = {
    "i64": (I64, np.int64, I32, False),
    "f32": (F32, np.float32, I64, False),
    "f16": (F16, np.float16, I32, False),
    "i8": (I8, np.int8, I32, False),
    "i32_broadcast": (I32, np.int32, I32, True),
    "bf16_broadcast": (BF16, ml_dtypes.bfloat16, I64, True),
}

each_vendor = pytest.mark.parametrize(
    "target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)]
)


def source(name):
    data, _, offsets, broadcast = INDICES[name]
    return programs.indices(name, data, offsets, I32, broadcast=broadcast)


def arguments_for(name, batch):
    _, dtype, offsets, _ = INDICES[name]
    return list_arguments(batch, dtype, np.int32 if offsets == I32 else np.int64)


@cache
def compiled(target):
    functions = [
        *map(source, INDICES),
        programs.lengths("padded", I32, I64, broadcast=False, padded=True),
        programs.lengths("repeated", I64, I32, broadcast=True, padded=False),
        programs.embeddings("rows", F16, I32, I32),
        programs.embeddings("whole_vectors", F16, I32, I32).replace("?x?", "?x8"),
        programs.cumsum("sums", I64),
        (Path(__file__).parents[3] / "examples/reorder.mlir").read_text(),
    ]
    return Interpreted("".join(functions), target)


def pinned(pins, target="h100"):
    with read_at_flow("".join(map(source, pins)), target=target, flags=()) as (module, options):
        run_pipeline(module, replace(options, pins=pins, extra_families=(FbgemmStandIn(),)))
        return Program(str(module))


def assert_indices_right(program, name):
    for batch in batches(broadcast=INDICES[name][-1]):
        arguments = arguments_for(name, batch)
        assert_same_bits(program.run(name, *arguments)[0], batch.reordered(arguments[1]))


@each_vendor
@pytest.mark.parametrize("name", INDICES)
def test_indices(target, name):
    assert_indices_right(compiled(target), name)


@each_vendor
def test_lengths(target):
    for batch in batches(broadcast=False):
        ads = batch.total_ads
        arguments = batch.lengths.astype(np.int32), batch.batch_offsets, ads
        for slots in (0, ads + 5) if ads else ():
            (found,) = compiled(target).run("padded", *arguments, slots)
            np.testing.assert_array_equal(found, batch.reordered_lengths(slots))
    for batch in batches(broadcast=True):
        arguments = batch.lengths, batch.batch_offsets.astype(np.int32), batch.total_ads
        assert_same_bits(compiled(target).run("repeated", *arguments)[0], batch.reordered_lengths())


@each_vendor
@pytest.mark.parametrize(("name", "width"), [("rows", 3), ("rows", 0), ("whole_vectors", 8)])
def test_embeddings(target, name, width):
    for batch in list(batches(broadcast=False))[:5]:
        arguments = list_arguments(batch, np.float16, row=(width,))
        assert_same_bits(compiled(target).run(name, *arguments)[0], batch.reordered(arguments[1]))


@each_vendor
@pytest.mark.parametrize("count", [0, 1, 2047, 2048, 6143, 6144, 20001])
def test_running_sum(target, count):
    lengths = random_bits((count,), np.int64)
    (found,) = compiled(target).run("sums", lengths)
    assert_same_bits(found, np.concatenate([[0], np.cumsum(lengths)]))


@each_vendor
def test_the_whole_step_reads_nothing_back(target):
    batch = list(batches(broadcast=False))[-1]
    _, data, after, batch_offsets, ads = list_arguments(batch, np.int64)
    lengths = batch.lengths.astype(np.int32)
    found = compiled(target).run("reorder", lengths, data, batch_offsets, ads)
    assert_same_bits(found[0], after)
    assert_same_bits(found[1], batch.reordered(data))
    assert "flow.tensor.load" not in compiled(target).flow


@each_vendor
def test_a_result_that_is_too_long_ends_in_zeros_and_one_too_short_is_cut(target):
    batch = list(batches(broadcast=True))[-1]
    *arguments, size = arguments_for("i32_broadcast", batch)
    padded = np.pad(batch.reordered(arguments[1]), (0, 3000))
    for wanted in (0, size // 2 | 1, size + 3000):
        assert_same_bits(
            compiled(target).run("i32_broadcast", *arguments, wanted)[0], padded[:wanted]
        )


@each_vendor
@pytest.mark.parametrize(
    "name", ["f32", pytest.param("f16", marks=pytest.mark.sweep), "i32_broadcast"]
)
@pytest.mark.parametrize(
    "shape", [pytest.param(-2, marks=pytest.mark.sweep), -1], ids=["long", "short"]
)
def test_bad_offsets_touch_nothing_outside_the_buffers(target, name, shape):
    batch = list(batches(broadcast=INDICES[name][-1]))[shape]
    for arguments in corruptions(arguments_for(name, batch), [0, 2, 3], 6):
        try:
            compiled(target).run(name, *arguments)
        except Fault as fault:
            assert "result 0 has" in str(fault) and "unwritten" in str(fault)


def test_one_huge_segment_is_shared_among_workgroups():
    batch = AdBatch(1, np.array([1]), np.array([20000]), broadcast=False)
    arguments = arguments_for("i64", batch)
    found = compiled("h100").run("i64", *arguments)
    assert_same_bits(found[0], arguments[1])
    assert found.launches[0].grid[0] > 10


@pytest.mark.sweep
def test_wide_indices_and_the_fbgemm_stand_in():
    """Sizes past 32 bits get the wide schedule, whose search here takes several rounds."""
    wide = Pick("reorder", {"threads": 32, "entries": 64, "index_bits": 64})
    stand_in = find_backend("fbgemm_stand_in").pick
    pins = {"f16": wide, "i32_broadcast": wide, "i64": stand_in, "bf16_broadcast": stand_in}
    program = pinned(pins)
    for name in pins:
        assert_indices_right(program, name)


@pytest.mark.parametrize(
    ("target", "wave"), [("h100", 32), pytest.param("gfx942", 64, marks=pytest.mark.sweep)]
)
def test_tiles_of_many_runs_and_many_segments(target, wave):
    """A wave has more runs than pairs of lanes, and lists in several iterations of two lookups."""
    sizes = {"threads": wave, "unroll": 1, "element_unroll": 1, "entries": 48 * wave, "lookups": 2}
    pins = dict.fromkeys(["i64", "i32_broadcast"], Pick("reorder", {**sizes, "index_bits": 32}))
    program, random = pinned(pins, target), np.random.default_rng(0)
    for name, (requests, length) in product(pins, [(15, 150), (300, 3)]):
        broadcast = INDICES[name][-1]
        batch = AdBatch.draw(random, requests, 3, 2, length, skew="heavy", broadcast=broadcast)
        arguments = arguments_for(name, batch)
        assert_same_bits(program.run(name, *arguments)[0], batch.reordered(arguments[1]))


@pytest.mark.parametrize(
    ("requests", "length", "entries"), [(50000, 4, 1024), (5000, 4, 512), (50000, 50, 512)]
)
def test_only_a_crowd_of_tiny_segments_gets_longer_lists(requests, length, entries):
    offsets = f"{20 * requests + 1}xi32"
    shapes = [offsets, f"{20 * requests * length}xi64", offsets, f"{requests + 1}xi32", requests]
    program = Interpreted(source("i64"), "h100", *(f"--ridge-shape={shape}" for shape in shapes))
    (site,) = program.report.dispatches
    assert site.schedule["entries"] == entries


@pytest.mark.parametrize(("elements", "bits"), [(2**30, 32), (2**31, 64)])
def test_indices_are_as_wide_as_the_sizes_need(elements, bits):
    shapes = ["41xi32", f"{elements}xi8", "41xi32", "3xi32", "20"]
    program = Interpreted(source("i8"), "h100", *(f"--ridge-shape={shape}" for shape in shapes))
    (site,) = program.report.dispatches
    assert site.schedule["index_bits"] == bits
    assert site.bytes == 2 * elements + 4 * (5 + 5 + 3)

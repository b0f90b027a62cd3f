"""The names, arguments and flags of release 0.1, which must all stay. Never shorten these lists."""

import inspect
import re
from contextlib import suppress
from importlib import import_module
from operator import attrgetter

import pytest

import ridgeline
from ridgeline.dialects import reorder

LENGTHS = "cat_ad_lengths batch_offsets num_ads_in_batch broadcast_lengths? max_batch_size?"
INDICES = """cat_ad_offsets cat_ad_indices reordered_cat_ad_offsets batch_offsets num_ads_in_batch
    broadcast_indices? num_indices_after_broadcast?"""
EMBEDDINGS = """cat_sequence_embeddings_offsets cat_sequence_embeddings
    reordered_cat_sequence_embeddings_offsets batch_offsets num_items_in_batch"""

CASES = """--a --b --backend --count --draw --dynamic --epilogue --form --input --input-id --k
    --layout --length --m --mode --n --num-inputs --number --offset --offsets --only --over --per
    --precision --require --seed --shape --shapes --skew --skip --suite --t --target --to --width"""
RUNS = """--baseline --budget-ms --csv --input-id --json --l2 --metrics --num-inputs --only --output
    --output-json --plot --seed --skip --timeout"""
OPTIONS = """--ridge-allow-tf32 --ridge-dynamic-size --ridge-kernels --ridge-ranker --ridge-shape
    --ridge-tuning"""
PASSES = """--ridge-wrap-ops --ridge-estimate-costs --ridge-name-dispatches --ridge-select-kernels
    --ridge-lower-kernels --ridge-embed-costs"""
FLAGS = {
    "compile": f"{OPTIONS} --ridge-report",
    "opt": f"{OPTIONS} {PASSES} --ridge-target",
    "bench module": """--device --dynamic-size --function --index-limit --input --parameters
        --report""",
    "bench op": f"{CASES} {RUNS}",
    "bench pack": f"{CASES} -o",
    "bench run": RUNS,
    "tune": "--budget --exhaustive --l2 --pack --timeout --top-k -o",
    "tune collect": "--budget --l2 --pack --problems --seed --target --timeout -o",
    "tune evaluate": "--ranker",
    "tune train": "-o",
}


@pytest.mark.parametrize(
    ("function", "positional", "keywords"),
    [
        (ridgeline.compile, "source", "target flags"),
        (ridgeline.load, "module", "device parameters"),
        (ridgeline.report.write, "report path", ""),
        (ridgeline.ops.precompile, "target", "element_bytes offset_types batch_offset_types"),
        (ridgeline.ops.reorder_batched_ad_lengths, LENGTHS, "check"),
        (ridgeline.ops.reorder_batched_ad_indices, INDICES, "check"),
        (ridgeline.ops.reorder_batched_sequence_embeddings, EMBEDDINGS, "check"),
        (ridgeline.ops.asynchronous_complete_cumsum, "t_in", ""),
        (reorder.reorder_batched_ad_lengths, LENGTHS, ""),
        (reorder.reorder_batched_ad_indices, INDICES, ""),
        (reorder.reorder_batched_sequence_embeddings, EMBEDDINGS, ""),
        (reorder.complete_cumsum, "t_in", ""),
    ],
)
def test_arguments(function, positional, keywords):
    """One with a `?` may be left out, as may each keyword."""
    signature, names = inspect.signature(function), positional.replace("?", "").split()
    bound = signature.bind(*names, **{name: name for name in keywords.split()})
    assert list(bound.arguments) == list(bound.arguments.values())
    signature.bind(**dict.fromkeys(name for name in positional.split() if "?" not in name))


def test_names():
    runtime = import_module("ridgeline.runtime")
    attrgetter(
        *("Module.function_names", "Module.device", "Module.report", "Module.to_device"),
        *("Function.start", "Device.synchronize", "Device.empty_cache"),
        *("DeviceTensor.shape", "DeviceTensor.dtype", "DeviceTensor.numpy"),
    )(runtime)
    assert issubclass(ridgeline.CompileError, ridgeline.RidgelineError)
    assert issubclass(ridgeline.KernelFallbackWarning, UserWarning)


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capfd):
    tool, *words = command.split()
    with suppress(SystemExit):
        import_module(f"ridgeline.tools.ridge_{tool}").main([*words, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"-[\w-]+", capfd.readouterr().out))

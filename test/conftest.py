import gc
import os
import sys
from pathlib import Path

import pytest

from ridgeline.runtime import available_gpu
from ridgeline.runtime.devices import host_target

# `python -m pytest` adds the checkout, whose kernels/ transformers mistakes for another package.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).parents[1]]

# Tests plant faults in the generators, which a cache would hide, or else keep for the user.
# Only the ops are given the caller's, for a host without the compiler.
os.environ.setdefault("RIDGELINE_TEST_OPS_CACHE", os.environ.get("RIDGELINE_CACHE", ""))
os.environ["RIDGELINE_CACHE"] = "off"

# Or a failed `assert` in these would not show its values.
pytest.register_assert_rewrite(
    *("support.ads", "support.attention_problems", "support.backend"),
    *("support.interpreting", "support.replays"),
)

# Imports and traces make many objects and little garbage.
gc.set_threshold(100_000)


def pytest_collection_finish():
    # Or each full collection would walk all that PyTorch and transformers have imported.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and available_gpu() is None:
        pytest.skip("needs a GPU")


@pytest.fixture
def gpu_target():
    """This machine's GPU, for tests with the `gpu` mark."""
    return host_target()

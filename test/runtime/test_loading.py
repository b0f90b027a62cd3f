import subprocess
import sys
import zipfile
from contextlib import suppress
from types import SimpleNamespace
from weakref import ref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.errors import RidgelineError
from ridgeline.runtime import available_gpu, load, open_device
from ridgeline.runtime.devices import iree_runtime
from ridgeline.runtime.vmfb import Vmfb
from support.modules import compiled

WEIGHT = np.array([1, -2, 3, 0.5], np.float32)
ONES = np.ones((2, 4), np.float32)


def refusal(*arguments, **options):
    with pytest.raises(RidgelineError) as caught:
        load(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_paths_bytes_and_compiled_programs(tmp_path):
    data, path = compiled("calls", "local"), tmp_path / "a módule.vmfb"
    path.write_bytes(data)
    modules = [load(source) for source in (path, str(path), data, SimpleNamespace(vmfb=data))]
    path.write_bytes(b"")
    for module in modules:
        assert_array_equal(module.constant(), [2, 3, 5, 7])
        assert module.device is open_device("cpu")
        assert module.report is None


def test_every_form_of_parameters(exported, tmp_path):
    path = tmp_path / "a=b.irpa"
    index = iree_runtime().ParameterIndex()
    index.add_buffer("weight", WEIGHT)
    index.create_archive_file(str(path))
    for parameters in (
        path,
        str(path),
        f"model={path}",
        [f"other={path}", f"model={path}"],
        {"model": path},
        {"model": {"weight": WEIGHT}},
        {"weight": np.repeat(WEIGHT, 2)[::2]},
    ):
        scaled, _ = load(exported, parameters=parameters)(ONES, np.array([1, 2]))
        assert_array_equal(scaled, ONES * WEIGHT)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ((), "needs external parameters; pass them as model=FILE"),
        ({"other": {"weight": WEIGHT}}, "pass them as model=FILE"),
        ({"bias": WEIGHT}, "needs the parameter 'weight', which is missing"),
        ({"weight": WEIGHT[:2]}, "the parameter 'weight' has 8 bytes"),
        ({"weight": [1, 2]}, "the parameter 'weight' is list, not an array"),
        ("model=absent.irpa", "cannot read parameters from absent.irpa: No such file"),
        (__file__, "cannot read parameters from"),
    ],
)
def test_bad_parameters(exported, parameters, message):
    assert message in refusal(exported, parameters=parameters)


def test_a_refused_load_keeps_no_array(exported):
    short = WEIGHT[:2].copy()
    watched = ref(short)
    # Kept by `pytest.raises`, the traceback would still hold IREE's index.
    with suppress(RidgelineError):
        load(exported, parameters={"weight": short})
        pytest.fail("it was not refused")
    del short
    assert watched() is None


def test_unreadable_modules(tmp_path):
    data = compiled("calls", "local")
    flipped = bytearray(data)
    flipped[data.index(b"\x7fELF") + 200] ^= 1
    assert "No such file or directory" in refusal(tmp_path / "absent.vmfb")
    assert "not a compiled module" in refusal(b"")
    assert "not a compiled module" in refusal(b"// IREE\nfunc.func @f() { return }")
    assert "is damaged" in refusal(data[: len(data) // 2])
    assert "is damaged" in refusal(bytes(flipped))
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("manifest.json", "{}")
    assert "an archive, but not a compiled module" in refusal(tmp_path / "other.zip")
    assert "not int" in refusal(3)


def test_a_module_for_another_device():
    data = compiled("exported", "hip")
    assert (Vmfb(data).drivers, Vmfb(data).architectures) == (("hip",), ("gfx942",))
    assert "built for hip and cannot run on local" in refusal(data, device="local")
    assert "unknown device 'tpu'" in refusal(data, device="tpu")


def test_a_missing_driver():
    absent = "cuda" if available_gpu() == "hip" else "hip"
    message = refusal(compiled("exported", absent))
    assert f"built for {absent}; cannot use the {absent}:0 device" in message


def test_a_device_that_is_not_there(device):
    with pytest.raises(RidgelineError, match="this machine has"):
        open_device(f"{device.driver.name}:999")


@pytest.mark.gpu
def test_a_module_for_another_architecture():
    if available_gpu() != "cuda" or "H100" not in open_device("cuda").name:
        pytest.skip("needs an H100")
    message = refusal(compiled("exported", "sm_120"), parameters={"weight": WEIGHT})
    assert "built for sm_120, and cuda:0 (NVIDIA H100" in message


def test_a_clean_exit_prints_nothing_and_needs_no_compiler(device, tmp_path):
    path = tmp_path / "calls.vmfb"
    path.write_bytes(compiled("calls", device.driver.name))
    script = f"""
import sys
sys.modules["iree.compiler"] = None
import numpy, ridgeline.runtime
module = ridgeline.runtime.load({str(path)!r})
x = module.to_device(numpy.ones((2, 4), "f4"))
kept = module.add(x, x).__dlpack__()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_weights_are_freed_with_their_module():
    weight = WEIGHT.copy()
    module = load(compiled("exported", "local"), parameters={"weight": weight})
    watched = ref(weight)
    del weight
    assert watched() is not None
    del module
    assert watched() is None


def test_no_thread_of_irees_frees_the_weights_of_a_module_that_was_dropped_at_work(tmp_path):
    path = tmp_path / "unawaited.vmfb"
    path.write_bytes(compiled("unawaited", "local"))
    # IREE reads an array in place only if it is aligned, as a mapping is.
    script = f"""
import mmap, time, weakref
import numpy
from ridgeline.runtime import load

def loaded(memory):
    return load({str(path)!r}, parameters={{"weight": numpy.frombuffer(memory, "f4")}})

for _ in range(10):
    memory = mmap.mmap(-1, 512 * 512 * 4)
    module, watched = loaded(memory), weakref.ref(memory)
    module.main()
    del module, memory
    while watched() is not None:
        time.sleep(0.05)
        loaded(bytes(512 * 512 * 4))  # Dropping a module frees what IREE has let go of since.
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")

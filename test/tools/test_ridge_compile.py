import errno
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ridgeline
from ridgeline.driver import iree_tools
from ridgeline.driver.sources import Source
from ridgeline.tools.ridge_compile import main
from support.commands import DOUBLE, UNKNOWN_OP_ON_LINE_2

H200 = "--iree-hal-target-device=cuda --iree-cuda-target=h200"
COMMAND = Path(sys.executable).with_name("ridge-compile")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.mlir").write_text(DOUBLE)


@pytest.fixture
def succeed(capsysbinary):
    """Runs a command line, and gives its standard output."""

    def succeed(line):
        code = main(line.split())
        printed = capsysbinary.readouterr()
        assert (code, printed.err) == (0, b"")
        return printed.out

    return succeed


@pytest.fixture
def fail(capsys):
    """Runs a command line that must end in one line and touch no file, and gives the message."""

    def fail(line):
        Path("out").write_text("precious")
        before = sorted(os.listdir())
        assert main(line.split()) == 1
        assert (sorted(os.listdir()), Path("out").read_text()) == (before, "precious")
        printed = capsys.readouterr()
        (message,) = (printed.out + printed.err).splitlines()
        return message.removeprefix("ridge-compile: error: ")

    return fail


def doubles(vmfb):
    return np.asarray(ridgeline.load(vmfb).main(np.float32([1, 3]))).tolist() == [2, 6]


@pytest.mark.parametrize("as_bytecode", [False, True])
def test_standard_input_to_standard_output(succeed, monkeypatch, as_bytecode):
    data = succeed("in.mlir --compile-to=input" + " --emit-mlir-bytecode" * as_bytecode)
    assert data.startswith(b"ML\xefR") == as_bytecode
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert doubles(succeed("-"))


@pytest.mark.parametrize(
    "op",
    [
        "stablehlo.add %x, %x : tensor<?xf32>",
        "tosa.add %x, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>",
    ],
)
def test_frontend_dialects(succeed, op):
    Path("in.mlir").write_text(DOUBLE.replace("arith.addf %x, %x : tensor<?xf32>", op))
    assert doubles(succeed("in.mlir"))


@pytest.mark.sweep
@pytest.mark.parametrize("phase", ["preprocessing", "dispatch-creation", "flow", "stream"])
def test_stopping_at_a_phase_changes_nothing(succeed, phase):
    succeed(f"in.mlir {H200} --compile-to={phase} --emit-mlir-bytecode -o part.mlirbc")
    # Without target flags our kernels stay in the module, as under a flag about executables.
    inside = "--iree-hal-link-executables=true"
    assert succeed(f"part.mlirbc --compile-from={phase}") == succeed(f"in.mlir {H200} {inside}")


def test_a_module_is_not_processed_twice(succeed):
    succeed(f"in.mlir {H200} --compile-to=flow --ridge-report=first.json -o flow.mlir")
    again = succeed("flow.mlir --compile-from=flow --compile-to=flow --ridge-report=second.json")
    assert again == Path("flow.mlir").read_bytes()
    first, second = (json.loads(Path(f"{n}.json").read_text()) for n in ("first", "second"))
    assert first == second
    assert (first["target"], len(first["dispatches"])) == ("h200", 1)


def test_printing_flags_apply_at_flow(succeed):
    assert b'"in.mlir":2:10' not in succeed("in.mlir --compile-to=flow")
    assert b'"in.mlir":2:10' in succeed("in.mlir --compile-to=flow --mlir-print-debuginfo")


def test_several_reports(succeed):
    table = succeed("in.mlir --compile-to=flow -o out --ridge-report=- --ridge-report a.html")
    assert b"elementwise" in table
    assert "elementwise" in Path("a.html").read_text()


def test_split_input(succeed):
    Path("in.mlir").write_text(DOUBLE + "// -----\n" + DOUBLE)
    assert succeed("in.mlir --split-input-file --compile-to=flow").count(b"public @main(") == 2


def test_help_has_our_flags_and_irees(succeed):
    text = succeed("--help")
    assert b"--ridge-report" in text and b"--iree-hal-target-device" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bad.mlir -o out", "bad.mlir:2:3: custom op 'arith.nonsense' is unknown"),
        ("gone.mlir -o out", "cannot read gone.mlir: No such file or directory"),
        ("-o out", "name an input file"),
        ("in.mlir -o out --iree-cuda-target=h1000", "Unknown CUDA target 'h1000'"),
        ("in.mlir -o out --iree-cuda-target=sm_999", "Unknown CUDA target 'sm_999'"),
        ("in.mlir -o out --iree-rocm-target=gfx1", "Unknown ROCM target 'gfx1'"),
        ("in.mlir -o out --iree-opt-levl=O3", "Unknown command line argument '--iree-opt-levl"),
        ("in.mlir -o no/out", "cannot write no/out: No such file or directory"),
        ("in.mlir -o out --compile-to=flow --ridge-report=no/a.json", "cannot write no/a.json"),
        ("in.mlir -o out --ridge-report=./out", "writing ./out would overwrite another output"),
        ("out -o ./out", "writing ./out would overwrite the input"),
        ("in.mlir -o .", "cannot write .: it is a directory"),
        ("in.mlir -o out --flagfile=/bin/sh", "/bin/sh is a binary file"),
        ("in.mlir -o out --ridge-ranker=bad.mlir", "the ranker bad.mlir is damaged"),
        ("in.mlir -o out --ridge-kernels=off --ridge-ranker=gone", "cannot read the ranker gone"),
        ("in.mlir --iree-stream-resource-min-offset-alignment=24", "--iree-stream-resource-min"),
        ("in.mlir --ridge-report=-", "the report and the module would share standard output"),
    ],
)
def test_a_mistake_ends_in_one_line(fail, line, message):
    Path("bad.mlir").write_text(UNKNOWN_OP_ON_LINE_2)
    assert fail(line).startswith(message)


@pytest.fixture
def stand_in_for_iree(monkeypatch):
    """Puts a shell script in the place of iree-compile."""

    def stand_in(script):
        Path("iree").write_text(f"#!/bin/sh\n{script}")
        Path("iree").chmod(0o755)
        tools = {"iree-compile": "./iree", "iree-opt": iree_tools.find_tool("iree-opt")}
        monkeypatch.setattr(iree_tools, "find_tool", tools.get)

    return stand_in


def test_a_crash_of_iree_ends_in_one_line(fail, stand_in_for_iree):
    stand_in_for_iree("echo 'LLVM ERROR: oh no\n #0 0x1' >&2; kill -SEGV $$")
    assert fail("in.mlir -o out") == (
        "iree-compile crashed (Segmentation fault) while compiling in.mlir from start to flow: "
        "LLVM ERROR: oh no"
    )


@pytest.fixture
def foreground():
    """A test run that a shell started in the background ignores SIGINT, and under nohup SIGHUP."""
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGHUP, hang_up)


@pytest.mark.usefixtures("foreground")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_child_and_no_file(number, stand_in_for_iree, monkeypatch, capsys):
    work = "echo $$ > child; touch $TMPDIR/kernel.o; sleep 0.2"
    stand_in_for_iree(f"{work}; kill -{int(number)} $PPID; exec sleep 30")
    os.mkdir("scratch")
    monkeypatch.setenv("TMPDIR", os.path.abspath("scratch"))
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    assert main(["in.mlir", "-o", "out"]) == 128 + number
    assert capsys.readouterr().err == "ridge-compile: interrupted\n"
    assert sorted(os.listdir()) + os.listdir("scratch") == ["child", "in.mlir", "iree", "scratch"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("child").read_text()), 0)


def test_closed_standard_input(fail, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert fail("- -o out") == "cannot read standard input: it is closed"


@pytest.mark.parametrize("line", ["in.mlir --compile-to=flow -o out --ridge-report=-", "--version"])
def test_full_standard_output_is_named(fail, monkeypatch, line):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert fail(line) == "cannot write standard output: No space left on device"


def test_a_full_scratch_folder_is_named(fail, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Source, "_stage", fill)
    assert fail("in.mlir -o out") == f"{tempfile.gettempdir()}: No space left on device"


def test_closed_standard_output_matters_only_if_it_is_used(succeed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        succeed("in.mlir --compile-to=input -o out")
        assert main(["in.mlir", "--compile-to=input"]) == 1


def test_a_closed_pipe_is_not_an_error_to_report():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (128 + signal.SIGPIPE, b"")

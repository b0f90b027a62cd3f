import io
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from ridgeline.tools.ridge_bench import main

PACK = "pack vector_add --shape 8 --target cpu --only iree -o"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "pack gemm --input mine -o ./mine",
        "module mine --report ./mine",
        "run mine --json ./mine",
        "op gemm --output ./mine --json ./mine",
    ],
)
def test_no_output_takes_the_place_of_another_file(line, capsys):
    Path("mine").write_text("precious")
    assert main(line.split()) == 1
    assert "mine would overwrite" in capsys.readouterr().err
    assert Path("mine").read_text() == "precious"


def test_a_name_that_the_terminal_cannot_spell(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main([*PACK.split(), "é.pack"]) == 0
    assert sys.stdout.buffer.getvalue() == b"\\xe9.pack: 1 cases for cpu\n"


def commands_in_session(leader):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(process.name)) == leader:
                found.append((process / "cmdline").read_text())
    return "".join(found)


@pytest.mark.sweep
def test_ctrl_c_while_the_worker_loads_leaves_nothing():
    assert main([*PACK.split(), "a.pack"]) == 0
    process = subprocess.Popen(
        [Path(sys.executable).with_name("ridge-bench"), "run", "a.pack", "--output", "a.csv"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while "forkserver" not in commands_in_session(process.pid) and process.poll() is None:
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert "forkserver" not in commands_in_session(process.pid)
    assert process.communicate()[1] == b"ridge-bench: interrupted\n"
    assert os.listdir() == ["a.pack"]

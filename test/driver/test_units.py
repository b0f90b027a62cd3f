"""Kernels that are compiled apart from their module, and the cache that keeps them."""

import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

import ridgeline
from ridgeline.driver import unit_pipelines, units
from ridgeline.passes import select_kernels
from ridgeline.passes.lowering.units import Specification
from ridgeline.runtime.vmfb import Vmfb
from ridgeline.tools import ridge_bench
from support.amd.llvm import llvm_folder
from support.commands import DOUBLE
from support.same_code import kernels_in_pack, kernels_of

IN_THE_MODULE = ["--iree-hal-link-executables=true"]


def layers(count, rows="?"):
    """Its tensors share one allocation, at offsets that become constants of the kernels."""
    x, w = f"tensor<{rows}x64xf16>", "tensor<64x64xf16>"
    body = (
        f"""
        %y{n} = linalg.matmul ins(%x{n}, %w{n} : {x}, {w}) outs(%zeros : {x}) -> {x}
        %x{n + 1} = linalg.softmax dimension(1) ins(%y{n} : {x}) outs(%empty : {x}) -> {x}"""
        for n in range(count)
    )
    return f"""
      func.func @main(%x0: {x}, {", ".join(f"%w{n}: {w}" for n in range(count))}) -> {x} {{
        %c0 = arith.constant 0 : index
        %rows = tensor.dim %x0, %c0 : {x}
        %empty = tensor.empty({"%rows" if rows == "?" else ""}) : {x}
        %zero = arith.constant 0.0 : f16
        %zeros = linalg.fill ins(%zero : f16) outs(%empty : {x}) -> {x}
        {"".join(body)}
        return %x{count} : {x}
      }}"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """Lists each search for schedules, and the name of each kernel that is generated."""
    done, generate, select = [], Specification.generate, select_kernels.run
    monkeypatch.setattr(Specification, "generate", lambda s: done.append(s.name) or generate(s))
    monkeypatch.setattr(select_kernels, "run", lambda *a: done.append("search") or select(*a))
    return done


@pytest.mark.parametrize(
    ("target", "rows", "flags"),
    [
        ("h100", 48, []),
        pytest.param("h100", "?", ["--iree-opt-level=O3"], marks=pytest.mark.sweep),
        pytest.param("a100", "?", [], marks=pytest.mark.sweep),
        pytest.param("gfx942", 48, ["--iree-opt-level=O3"], marks=pytest.mark.sweep),
    ],
)
def test_a_unit_has_the_code_and_the_abi_of_a_kernel_in_the_module(target, rows, flags, work):
    if target == "gfx942" and llvm_folder() is None:
        pytest.skip("needs llvm-objdump")
    source = layers(2, rows)
    inside = ridgeline.compile(source, target=target, flags=[*flags, *IN_THE_MODULE]).vmfb
    assert work == ["search"]
    apart = ridgeline.compile(source, target=target, flags=flags).vmfb
    assert sorted(kernels_of(apart)) == sorted(kernels_of(inside))
    assert sorted(work[2:]) == sorted(kernel.name for kernel in kernels_of(apart))

    ours, irees = (Vmfb(module).host_program for module in (apart, inside))
    assert ours.functions["main"].blocks == irees.functions["main"].blocks
    anywhere = {"binary": 0, "start": 0, "stop": 0}
    assert [replace(e, **anywhere) for e in ours.entries] == [
        replace(e, **anywhere) for e in irees.entries
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["h100", "a100"])
def test_the_passes_that_a_unit_skips_change_no_kernel_of_the_check_suite(
    target, tmp_path, monkeypatch
):
    def kernels(pack):
        flags = "--suite=check", "--count=1", f"--target={target}", f"-o={pack}"
        assert ridge_bench.main(["pack", *flags]) == 0
        return sorted(kernels_in_pack(pack))

    fewer = kernels(tmp_path / "fewer.pack")
    monkeypatch.setattr(units, "unit_pipeline", lambda _: unit_pipelines._WHOLE)
    assert fewer and fewer == kernels(tmp_path / "all.pack")


def test_a_second_compilation_neither_searches_nor_generates(cache, work):
    first = ridgeline.compile(DOUBLE, target="h100").vmfb
    assert len(work) > 1
    work.clear()
    assert ridgeline.compile(DOUBLE, target="h100").vmfb == first
    assert work == []


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("source", "target", "flags"),
    [
        (layers(2, 48).replace("0.0 : f16", "1.0 : f16"), "h100", []),
        (layers(3, 48), "h100", []),
        (layers(2, 48), "a100", []),
        (layers(2, 48), "h100", ["--iree-cuda-target-features=+ptx84"]),
        (layers(2), "h100", ["--iree-scheduling-optimize-bindings=false"]),
        (layers(2, 48), "h100", ["--ridge-kernels=off"]),
    ],
    ids=["body", "offsets", "target", "features", "abi", "options"],
)
def test_what_shapes_the_code_is_in_the_key(source, target, flags, cache, monkeypatch):
    before = ridgeline.compile(source if flags else layers(2, 48), target="h100").vmfb
    cached = ridgeline.compile(source, target=target, flags=flags).vmfb
    monkeypatch.setenv("RIDGELINE_CACHE", "off")
    assert cached == ridgeline.compile(source, target=target, flags=flags).vmfb
    assert cached != before


@pytest.mark.sweep
def test_another_release_generates_its_own_kernels(cache, work, monkeypatch):
    ridgeline.compile(DOUBLE, target="h100")
    kernels = work[1:]
    monkeypatch.setattr(units, "TOOLS", "another")
    ridgeline.compile(DOUBLE, target="h100")
    assert kernels and work[1:] == 2 * kernels


@pytest.mark.sweep
def test_damaged_entries_are_replaced(cache):
    first = ridgeline.compile(DOUBLE, target="h100").vmfb
    entries = {path: path.read_bytes() for path in cache.glob("*/*")}
    for path, data in entries.items():
        path.write_bytes(data[:-40])
    assert ridgeline.compile(DOUBLE, target="h100").vmfb == first
    assert {path: path.read_bytes() for path in cache.glob("*/*")} == entries


@pytest.mark.sweep
def test_a_cache_that_cannot_be_written_is_no_obstacle(cache):
    cache.write_text("a file")
    assert kernels_of(ridgeline.compile(DOUBLE, target="h100").vmfb)


@pytest.mark.sweep
@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_compilations_share_a_cache_while_it_is_trimmed(megabytes, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_CACHE_MB", megabytes)
    (tmp_path / "in.mlir").write_text(layers(1, 48))
    command = Path(sysconfig.get_path("scripts"), "ridge-compile"), "in.mlir"
    runs = [
        subprocess.Popen([*command, "--iree-cuda-target=h100", f"-o={n}.vmfb"], cwd=tmp_path)
        for n in range(3)
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len({path.read_bytes() for path in tmp_path.glob("*.vmfb")}) == 1
    assert any(cache.glob("*/*")) == (megabytes != "0")


@pytest.mark.sweep
def test_many_layers_generate_no_more_kernels_than_two(work):
    ridgeline.compile(layers(2), target="h100")
    few = len(work)
    ridgeline.compile(layers(32), target="h100")
    assert len(work) == 2 * few

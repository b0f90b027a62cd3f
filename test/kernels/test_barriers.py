"""Each barrier that a kernel asks for is in its final PTX or ISA, before the same accesses."""

import re
from dataclasses import dataclass

import pytest

import ridgeline
from ridgeline.measure.operators import find_operator

GEMMS = [
    ("gemm", {"m": 150, "n": 64, "k": 16, "dynamic": "m"}),  # K takes one step.
    ("gemm", {"m": 16, "n": 64, "k": 16384}),  # K is split.
]
OTHERS = [
    ("transpose", {"m": 512, "n": 512}),
    ("sum", {"m": 4096, "n": 256, "over": "m"}),
    ("softmax", {"m": 64, "n": 8192}),
    ("softmax", {"m": 65536, "n": 13}),
    ("reorder", {"b": 64, "t": 4, "a": 8, "length": 20}),
    ("cumsum", {"n": 2**20}),
]
OTHER_FAMILIES = {"elementwise", "reduction", "reorder", "cumsum"}


@dataclass(frozen=True)
class Language:
    """Patterns. A line that `ends` a block does not run on into the next one."""

    kernel: str
    barrier: str
    read: str = ""
    write: str = ""
    label: str = ""
    target: str = ""
    ends: str = ""


MLIR = Language(r"func\.func @(\w+)", r"gpu\.barrier|nvvm\.barrier(?!\.)|rocdl\.s\.barrier")
LLVM = Language(
    kernel=r"^define .*?@(\w+)",
    barrier=r"call void @llvm\.(amdgcn\.s\.barrier|nvvm\.barrier\.cta\.sync)",
    read=r" load .*ptr addrspace\(3\)|call .*ldmatrix",
    write=r" store .*ptr addrspace\(3\)|call .*cp\.async\.c[ag]|\bst\.shared|stmatrix",
    label=r"^([\w.]+):",
    target=r"label %([\w.]+)",
    ends=r"^\s+(br|ret|unreachable)\b",
)
PTX = Language(
    kernel=r"\.entry (\w+)",
    barrier=r"bar(rier)?\.sync",
    read=r"ld\.shared|ldmatrix",
    write=r"st\.shared|cp\.async\.c[ag]|stmatrix",
    label=r"^(\$\w+):",
    target=r"bra\S*\s+(\$\w+)",
    ends=r"^\s+(bra\S*\s+\$|ret)",
)
ISA = Language(
    kernel=r"^(\w+):",
    barrier=r"s_barrier",
    read=r"ds_read",
    write=r"ds_write",
    label=r"^(\.LBB\w+):",
    target=r"branch\w* (\.LBB\w+)",
    ends=r"^\s+s_(branch|endpgm)",
)


def kernels_in(paths, language):
    text = "".join(path.read_text() for path in paths)
    _, *parts = re.split(language.kernel, text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def stretches(kernel, language):
    """For the start and each barrier, the accesses to shared memory that come before the next."""
    lines = kernel.splitlines()
    labels = {m[1]: at for at, line in enumerate(lines) if (m := re.match(language.label, line))}
    barriers = {at for at, line in enumerate(lines) if re.search(language.barrier, line)}

    def accesses_from(start):
        seen, stack = set(), [start]
        while stack:
            if (at := stack.pop()) not in seen and at not in barriers and at < len(lines):
                seen.add(at)
                stack += [labels[name] for name in re.findall(language.target, lines[at])]
                stack += [] if re.match(language.ends, lines[at]) else [at + 1]
        text = "\n".join(lines[at] for at in seen)
        return [kind for kind in ("read", "write") if re.search(getattr(language, kind), text)]

    # Blocks are laid out in any order.
    return [accesses_from(0), *sorted(accesses_from(at + 1) for at in barriers)]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "problems", "families"),
    [
        ("h100", GEMMS, {"hopper_gemm"}),
        ("a100", GEMMS + OTHERS, {"matrix_core_gemm", *OTHER_FAMILIES}),
        ("gfx942", GEMMS + OTHERS, {"matrix_core_gemm", *OTHER_FAMILIES}),
    ],
    ids=["h100", "a100", "gfx942"],
)
def test_no_barrier_is_dropped_or_moved(target, problems, families, tmp_path):
    source = "".join(
        find_operator(name).of(parameters).program(f"f{number}")
        for number, (name, parameters) in enumerate(problems)
    )
    stages = "sources", "intermediates", "binaries"
    flags = [f"--iree-hal-dump-executable-{stage}-to={tmp_path}" for stage in stages]
    sites = ridgeline.compile(source, target=target, flags=flags).report.dispatches
    language, files = (ISA, "*.rocmasm") if target.startswith("gfx") else (PTX, "*.ptx")
    ours = kernels_in(tmp_path.glob("*.mlir"), MLIR)
    lowered = kernels_in(tmp_path.glob("*.linked.ll"), LLVM)
    final = kernels_in(tmp_path.glob(files), language)

    asked = {name: n for name, text in ours.items() if (n := len(re.findall(MLIR.barrier, text)))}
    assert {site.kernel for site in sites if asked.keys() & site.launches} == families
    assert {name: len(re.findall(language.barrier, final[name])) for name in asked} == asked
    for name in asked:
        assert stretches(final[name], language) == stretches(lowered[name], LLVM), name

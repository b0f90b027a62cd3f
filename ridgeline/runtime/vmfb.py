"""What a .vmfb says about itself. Reading it needs no device."""

import io
import os
import subprocess
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.files import read_bytes
from ridgeline.formats.host_program import (
    HOST_PROGRAM,
    PROGRAM_KEY,
    RESIDENTS_FUNCTION,
    HostProgram,
)
from ridgeline.formats.manifest import MANIFEST_KEY, Manifest
from ridgeline.formats.report import (
    ASYNC_SUFFIX,
    REPORT_FUNCTION,
    REPORT_KEY,
    STATELESS_KEY,
    CostReport,
    Signature,
)
from ridgeline.runtime.devices import iree_runtime, vm_instance
from ridgeline.runtime.failures import IREE_ERRORS, cause_of
from ridgeline.runtime.signatures import declared_signature, disassembled_signature


class Compiled(Protocol):
    @property
    def vmfb(self) -> bytes: ...


Source: TypeAlias = "str | os.PathLike[str] | bytes | Compiled | Vmfb"


class NoSuchFunction(RidgelineError, AttributeError):
    """An AttributeError too, since a module's functions are its attributes."""


class Vmfb:
    """`label` names the module in messages, and `program` is IREE's bytecode module."""

    def __init__(self, data: bytes, label: str = "the module") -> None:
        self.data = data
        self.label = label
        if not data.startswith(b"PK") and data[8:12] != b"IREE":
            raise RidgelineError(f"{label} is not a compiled module (.vmfb)")
        try:
            self._flatbuffer = _checked_flatbuffer(data)
            self.program = iree_runtime().VmModule.copy_buffer(vm_instance(), data)
        except KeyError:
            raise RidgelineError(f"{label} is an archive, but not a compiled module") from None
        except (*IREE_ERRORS, zipfile.BadZipFile, zlib.error, EOFError) as error:
            problem = "is damaged, or comes from another version of IREE"
            raise RidgelineError(f"{label} {problem}: {cause_of(error)}") from None

    @staticmethod
    def read(source: Source) -> "Vmfb":
        if isinstance(source, Vmfb):
            return source
        if isinstance(source, str | os.PathLike):
            return Vmfb(read_bytes(source), os.fspath(source))
        data = getattr(source, "vmfb", source)
        if not isinstance(data, bytes | bytearray | memoryview):
            kind = type(source).__name__
            raise RidgelineError(f"a module is a path, bytes or a compiled program, not {kind}")
        return Vmfb(bytes(data))

    @cached_property
    def manifest(self) -> Manifest:
        reflection = self._reflection(REPORT_FUNCTION)
        # What another version of Ridgeline wrote need not keep its module from running.
        with suppress(RidgelineError):
            if MANIFEST_KEY in reflection:
                return Manifest.from_json(reflection[MANIFEST_KEY])
        # The message for a missing device quotes the whole target.
        found = Manifest.of_targets(self._flatbuffer.decode("latin-1"))
        with suppress(RidgelineError):
            found = found.with_report(self.report) if self.report else found
        return replace(found, is_stateless=STATELESS_KEY in reflection)

    @property
    def drivers(self) -> tuple[str, ...]:
        return self.manifest.drivers

    @property
    def architectures(self) -> tuple[str, ...]:
        return self.manifest.architectures

    @cached_property
    def report(self) -> CostReport | None:
        costs = self._reflection(REPORT_FUNCTION).get(REPORT_KEY)
        return None if costs is None else CostReport.from_json(costs)

    @cached_property
    def host_program(self) -> HostProgram | str:
        """Or else why its calls cannot be replayed."""
        if (text := self._reflection(RESIDENTS_FUNCTION).get(PROGRAM_KEY)) is None:
            return "its module has no host program, like those from stock IREE"
        try:
            return HOST_PROGRAM.parse(text, "its host program")
        except RidgelineError as error:
            return str(error)

    @cached_property
    def function_names(self) -> tuple[str, ...]:
        names = self.program.function_names
        hidden = {name + ASYNC_SUFFIX for name in names}
        return tuple(name for name in names if not name.startswith("__") and name not in hidden)

    @cached_property
    def default_function(self) -> str:
        """The only function, or else `main`."""
        names = self.function_names
        if len(names) != 1 and "main" not in names:
            raise RidgelineError(f"name one of the functions of {self.label}: {', '.join(names)}")
        return names[0] if len(names) == 1 else "main"

    def signature(self, name: str) -> Signature:
        """PyTorch's exports declare none. Without a manifest, the checks in their code tell."""
        if name not in self.function_names:
            known = ", ".join(self.function_names) or "none"
            raise NoSuchFunction(f"{self.label} has no function {name!r}; it has: {known}")
        if declaration := self._reflection(name).get("iree.abi.declaration"):
            return declared_signature(name, declaration)
        if listed := next((each for each in self.manifest.functions if each.name == name), None):
            return listed
        body = name + ASYNC_SUFFIX if name + ASYNC_SUFFIX in self.program.function_names else name
        return disassembled_signature(name, self.dump("disassembly", body), has_fences=body != name)

    def fenced_form(self, name: str) -> str | None:
        """The export that does the function's work between two fences, its last arguments."""
        if name + ASYNC_SUFFIX in self.program.function_names:
            return name + ASYNC_SUFFIX
        model = self._reflection(name).get("iree.abi.model")
        return name if model == "coarse-fences" else None

    def dump(self, form: str, function: str = "") -> str:
        """One function, or the whole module, in one of `iree-dump-module`'s forms."""
        with TemporaryDirectory(prefix="ridge-") as folder:
            path = Path(folder, "module.vmfb")
            path.write_bytes(self.data)
            return run_tool(
                "iree-dump-module", f"--output={form}", f"--function={function}", str(path)
            )

    def _reflection(self, function: str) -> dict[str, str]:
        found = self.program.lookup_function(function)
        return {} if found is None else dict(found.reflection)


def run_tool(name: str, *arguments: str) -> str:
    """The output of one of the programs that come with IREE's runtime."""
    from iree import _runtime_libs

    tool = Path(_runtime_libs.__file__).with_name(name)
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RidgelineError(f"{name} failed: {cause_of(RuntimeError(done.stderr))}")
    return done.stdout


def _checked_flatbuffer(data: bytes) -> bytes:
    """By default a .vmfb is also a zip archive, whose checksums cover its code and constants."""
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if member := archive.testzip():
            raise ValueError(f"the checksum of {member} is wrong")
        return archive.read("module.fb")

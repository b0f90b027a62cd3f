"""The pack: a zip of compiled modules and a manifest of the cases to check and time.

It holds data only. It is read into memory, and no member is ever written to disk.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output
from ridgeline.formats.codec import Format
from ridgeline.formats.picks import Pick, migrate_picks_from_1

MAX_UNPACKED_BYTES = 2**30
MAX_MANIFEST_BYTES = 2**26
_MANIFEST_MEMBER = "manifest.json"


@dataclass(frozen=True)
class CompiledCandidate:
    """A function that runs its work as `pick` says, or else the `failure` of its compiling.

    `revision` is that of the kernel's generator.
    """

    pick: Pick
    module: str
    function: str
    failure: str | None = None
    revision: int = 0


@dataclass(frozen=True)
class Argument:
    """The number `value`, or a tensor of a `type` such as `2x128xi64`.

    Its integers are `random` below `value`, or a `ramp` from 0 up to `value`. Floats are normal.
    """

    fill: Literal["number", "random", "ramp"]
    value: int
    type: str = ""


@dataclass(frozen=True, kw_only=True)
class Task:
    """Work for the tuner, and the positions in the manifest of the candidates that do it.

    A dispatch that takes `arguments` is judged by the first candidate's results. Otherwise it is
    an `operator`'s problem, with its reference. One that `is_cold` is timed with an empty L2 cache.
    `key` and `sizes` find it in a tuning file, and `sites` counts its places in the program.
    """

    name: str
    candidates: tuple[int, ...]
    operator: str | None = None
    parameters: Mapping[str, int | str] = field(default_factory=dict)
    arguments: tuple[Argument, ...] = ()
    key: str = ""
    sizes: tuple[int, ...] = ()
    sites: int = 1
    is_cold: bool = False


@dataclass(frozen=True, kw_only=True)
class Build:
    """One back end's code for one case, or the `failure` that left it without any.

    `schedules` has the kernel and schedule of each dispatch. `predicted_us` is their time by the
    cost report, where all sizes are static. A search has no code of its own, but the positions in
    the manifest of its `candidates`, which took `compile_s` to build.
    """

    backend: str
    ours: bool
    module: str = ""
    function: str = ""
    schedules: tuple[str, ...] = ()
    predicted_us: float | None = None
    candidates: tuple[int, ...] = ()
    compile_s: float = 0.0
    failure: str | None = None


@dataclass(frozen=True)
class PackedCase:
    operator: str
    parameters: Mapping[str, int | str]
    builds: tuple[Build, ...]
    peers: tuple[str, ...] = ()

    @property
    def backends(self) -> list[str]:
        return [*self.peers, *(build.backend for build in self.builds)]


@dataclass(frozen=True)
class Manifest:
    """The cases of a pack that is not `timed` are only checked."""

    target: str
    driver: str
    timed: bool
    cases: tuple[PackedCase, ...]
    candidates: tuple[CompiledCandidate, ...] = ()
    tasks: tuple[Task, ...] = ()

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case.backends))


@dataclass(frozen=True)
class Pack:
    manifest: Manifest
    modules: Mapping[str, bytes]


def _migrate_from_1(data: Any) -> None:
    data["tasks"] = data.pop("contests", [])
    migrate_picks_from_1(data)


MANIFEST = Format(Manifest, [_migrate_from_1])


def write_pack(pack: Pack, path: str | os.PathLike[str]) -> None:
    manifest = json.dumps(MANIFEST.to_data(pack.manifest)).encode()
    _check_sizes(len(manifest), sum(map(len, pack.modules.values())), f"the pack {path}")
    with atomic_output(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST_MEMBER, manifest)
        for name, module in pack.modules.items():
            archive.writestr(name, module)


def read_pack(path: str | os.PathLike[str]) -> Pack:
    what = f"the pack {path}"
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, what)
    except OSError as error:
        raise RidgelineError(f"cannot read {what}: {error.strerror or error}") from None
    except KeyError as error:
        raise RidgelineError(f"{what} is damaged: {error.args[0].lower()}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise RidgelineError(f"{what} is damaged: {str(error) or 'it ends early'}") from None
    except RuntimeError as error:
        raise RidgelineError(f"{what} cannot be unpacked: {error}") from None


def _read_archive(archive: zipfile.ZipFile, what: str) -> Pack:
    def read(name: str) -> bytes:
        member = archive.getinfo(name)
        # Only these two methods stop unpacking at a requested size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RidgelineError(f"{what} is damaged: {name!r} is neither stored nor deflated")
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    total = sum(member.file_size for member in archive.infolist())
    manifest_bytes = archive.getinfo(_MANIFEST_MEMBER).file_size
    _check_sizes(manifest_bytes, total - manifest_bytes, what)
    manifest = MANIFEST.parse(read(_MANIFEST_MEMBER), what)
    builds = [build for case in manifest.cases for build in case.builds if not build.candidates]
    names = {build.module for build in builds if build.failure is None}
    names |= {candidate.module for candidate in manifest.candidates if candidate.failure is None}
    return Pack(manifest, {name: read(name) for name in names})


def _check_sizes(manifest_bytes: int, module_bytes: int, what: str) -> None:
    if manifest_bytes > MAX_MANIFEST_BYTES or manifest_bytes + module_bytes > MAX_UNPACKED_BYTES:
        raise RidgelineError(
            f"{what} is too large: the limits are {MAX_UNPACKED_BYTES >> 20} MiB unpacked, "
            f"and {MAX_MANIFEST_BYTES >> 20} MiB for its manifest"
        )

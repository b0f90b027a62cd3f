"""External parameters, from files or from memory."""

import ctypes
import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output
from ridgeline.formats.report import Parameter
from ridgeline.ir.arrays import Array, to_numpy
from ridgeline.ir.dtypes import dtype
from ridgeline.runtime.arguments import describe
from ridgeline.runtime.checkpoints import Checkpoint, checkpoint_files
from ridgeline.runtime.devices import immortal, iree_runtime
from ridgeline.runtime.failures import IREE_ERRORS, cause_of

File: TypeAlias = str | os.PathLike[str]
Parameters: TypeAlias = File | Iterable[File] | Mapping[str, Any]

NO_SCOPE = ""


class _Indices(dict[str, Any]):
    """IREE's index of the parameters in each scope.

    IREE lets go of an array without taking the GIL, and one of its own threads may be the last to
    use it. So we keep a reference to each, until ours is the only one when some indices are freed.
    """

    _lent: ClassVar[dict[int, tuple[ctypes.c_uint32, Array]]] = immortal({})

    def lend(self, scope: str, name: str, value: Any) -> None:
        array = _host_bytes(name, value)
        self[scope].add_buffer(name, array)
        # `sys.getrefcount` would write to the count, in a race with that thread.
        self._lent[id(array)] = ctypes.c_uint32.from_address(id(array)), array

    def __del__(self) -> None:
        self.clear()
        for key, loan in self._lent.copy().items():
            if loan[0].value == 1:
                self._lent.pop(key, None)


def index_parameters(parameters: Parameters, declared: Iterable[Parameter]) -> dict[str, Any]:
    """IREE reads them as bytes and notices only too few, so they are compared with `declared`."""
    indices = _Indices()
    elements: dict[str, dict[str, str]] = defaultdict(dict)
    checkpoints: dict[str, Checkpoint] = defaultdict(Checkpoint)
    for scope, source in _sources(parameters):
        indices.setdefault(scope, iree_runtime().ParameterIndex())
        if isinstance(source, Mapping):
            for name, value in source.items():
                indices.lend(scope, name, value)
                elements[scope][name] = _element_name(value)
            continue
        for path in checkpoint_files(Path(source)):
            try:
                indices[scope].load(os.fspath(path))
            except IREE_ERRORS as error:
                cause = cause_of(error) if path.exists() else "No such file or directory"
                raise RidgelineError(f"cannot read parameters from {path}: {cause}") from None
            if path.suffix == ".safetensors":
                checkpoints[scope].add(path)

    wanted: dict[str, list[Parameter]] = defaultdict(list)
    for parameter in declared:
        wanted[parameter.scope if parameter.scope in indices else NO_SCOPE].append(parameter)
    # No index is named here, or after an error it would outlive `indices` and keep its arrays lent.
    for scope in indices:
        _match(indices[scope], wanted[scope], checkpoints[scope], elements[scope])
    return indices


def _match(
    index: Any, wanted: Sequence[Parameter], checkpoint: Checkpoint, elements: Mapping[str, str]
) -> None:
    """Checks each parameter, and enters under its own name one that is stored under another."""
    entries = dict(index.items())
    stored_as = checkpoint.find(wanted, given=entries.keys())
    for parameter in wanted:
        name = stored_as.get(parameter.key, parameter.key)
        if (entry := entries.get(name)) is None:
            continue
        _check(parameter, entry.length, elements.get(name) or checkpoint.element(name))
        if name != parameter.key:
            file, offset = entry.file_storage
            index.add_from_file_handle(parameter.key, file, entry.length, offset=offset)


def write_parameters(path: Path, arrays: Mapping[str, Any]) -> None:
    """As an archive that stock IREE reads too."""
    index = iree_runtime().ParameterIndex()
    for name, value in arrays.items():
        index.add_buffer(name, _host_bytes(name, value))
    with atomic_output(path) as draft:
        try:
            index.create_archive_file(os.fspath(draft))
        except IREE_ERRORS as error:
            raise RidgelineError(f"cannot write {path}: {cause_of(error)}") from None


def _check(parameter: Parameter, size_bytes: int, given: str) -> None:
    """`given` is the name of an array's element type. Integers may be any type's raw bytes."""
    element = dtype(parameter.type.dtype)
    try:
        wanted = to_numpy(element)
    except RidgelineError:
        return  # Types narrower than a byte may be packed.
    needed_bytes = math.prod(n or 0 for n in parameter.type.shape or ()) * wanted.itemsize
    if "float" in given and given != wanted.name:
        problem = f"holds {given}"
    elif size_bytes != needed_bytes:
        problem = f"has {size_bytes} bytes, not {needed_bytes}"
    else:
        return
    raise RidgelineError(
        f"the parameter {parameter.key!r} {problem}: the module reads it as "
        f"{describe(parameter.type)}"
    )


def _element_name(array: Any) -> str:
    """NumPy's name for it, which is PyTorch's too."""
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def _sources(parameters: Parameters) -> Iterator[tuple[str, File | Mapping[str, Any]]]:
    if isinstance(parameters, Mapping):
        for key, value in parameters.items():
            is_scope = isinstance(value, str | os.PathLike | Mapping)
            yield (key, value) if is_scope else (NO_SCOPE, {key: value})
        return
    for file in [parameters] if isinstance(parameters, str | os.PathLike) else parameters:
        if isinstance(file, str) and "=" in file and not os.path.exists(file):
            scope, _, path = file.partition("=")
            yield scope, path
        else:
            yield NO_SCOPE, file


def _host_bytes(name: str, value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    if not isinstance(value, np.ndarray | np.generic):
        raise RidgelineError(f"the parameter {name!r} is {type(value).__name__}, not an array")
    return np.ascontiguousarray(value, value.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)

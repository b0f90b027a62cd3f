"""Checks a user's input, and makes of it a file that IREE reads under the user's name for it."""

import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate, chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from typing import BinaryIO

from iree.compiler import api, ir

from ridgeline.driver.iree_tools import IreeError
from ridgeline.driver.onnx import import_onnx
from ridgeline.errors import CompileError, RidgelineError
from ridgeline.files import as_text, read_bytes, writing

# MLIR's parser recurses, and overflows its stack some way past this.
DEEPEST_NESTING = 256

_BYTECODE_MAGIC = b"ML\xefR"
_CHUNK_BYTES = 2**20
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'([{<>}])"/\n'))
# A resource's blob starts with its alignment, which is all that this one has.
_EMPTY_BLOB = rb'"0x[0-9A-Fa-f]{8}"'
_DEPTH_CHANGE = {**dict.fromkeys(b"([{<", 1), **dict.fromkeys(b")]}>", -1)}


@dataclass(frozen=True)
class Source:
    """MLIR text or bytecode. Without `data`, it is the regular file called `name`."""

    name: str
    data: bytes | BinaryIO | None = None

    @staticmethod
    def named(name: str) -> "Source":
        """The file `name`, or standard input for `-`. An .onnx file is imported."""
        if name == "-":
            if sys.stdin is None:
                raise RidgelineError("cannot read standard input: it is closed")
            return Source._spooled("<stdin>", _rest(sys.stdin.buffer))
        with _opened(name) as file:
            if name.lower().endswith(".onnx"):
                with _scratch_folder() as folder:
                    import_onnx(name, imported := folder / "imported.mlir")
                    with imported.open("rb") as text:
                        return Source._spooled(name, _rest(text))
            # A pipe can be read only once.
            return Source(name) if os.path.isfile(name) else Source._spooled(name, _rest(file))

    @staticmethod
    def _spooled(name: str, chunks: Iterable[bytes]) -> "Source":
        """In a nameless file, since a model's weights must not stay in memory while IREE runs."""
        spool = TemporaryFile()  # noqa: SIM115
        source = Source(name, spool)
        weakref.finalize(source, spool.close)
        with writing(f"a copy of {name} in {gettempdir()}"):
            spool.writelines(chunks)
            spool.flush()
        return source

    def split(self) -> list["Source"]:
        """The pieces between `// -----` lines. Each keeps its line numbers."""
        text = self.text().encode()
        pieces, lines_before = [], 0
        for piece in re.split(rb"(?m)^[ \t]*// -----[ \t\r]*$", text):
            if piece.strip():
                pieces.append(Source(self.name, b"\n" * lines_before + piece))
            lines_before += piece.count(b"\n")
        return pieces or [self]

    @property
    def is_bytecode(self) -> bool:
        return self._head().startswith(_BYTECODE_MAGIC)

    def text(self) -> str:
        with self._open() as file:
            return as_text(file.read())

    @contextmanager
    def staged(self) -> Iterator[tuple[Path, Path]]:
        """Yields a file for IREE to read, the user's own where possible, and a scratch folder."""
        with _scratch_folder() as folder:
            # MLIR's parser reads bytes as they are, but no program starts outside ASCII.
            is_readable = self._head()[:1].isascii()
            plain = self if is_readable else Source._spooled(self.name, [self.text().encode()])
            program = plain._stage(folder)
            try:
                yield program, folder
            except IreeError as error:
                # Bytecode carries its own locations, so only its reader names the file itself.
                reader, _, problem = str(error).partition(f"{program}: ")
                if reader or not self.is_bytecode:
                    raise
                raise error.reworded(f"{self.name} is damaged bytecode: {problem}") from None

    def _stage(self, folder: Path) -> Path:
        head = self._head()
        if not (is_bytecode := head.startswith(_BYTECODE_MAGIC)):
            with self._open() as file:
                self._check_text(head, file)
                if (mended := _without_empty_resources(file)) is not None:
                    return Source(self.name, mended)._stage(folder)

        if self.data is None:
            # IREE would take a name that starts with one of these for a flag or a response file.
            path = Path(self.name)
            return path.absolute() if str(path)[0] in "-@" else path
        staged = folder / "input.mlirbc"
        with self._open() as file, staged.open("wb") as copy:
            copy.writelines(_rest(file))
            copy.write(b"" if is_bytecode else b"\0")
        if not is_bytecode:
            _parse_to_bytecode(staged.read_bytes(), self.name, staged)
        return staged

    def _head(self) -> bytes:
        with self._open() as file:
            return file.read(4096)

    def _open(self) -> AbstractContextManager[BinaryIO]:
        if self.data is None:
            return open(self.name, "rb")
        if isinstance(self.data, bytes):
            return BytesIO(self.data)
        self.data.seek(0)
        return nullcontext(self.data)

    def _check_text(self, head: bytes, file: BinaryIO) -> None:
        if b"\0" in head:
            raise CompileError(f"{self.name} is a binary file, and not MLIR text or bytecode")
        if not any(chunk.strip() for chunk in _chunks(file)):
            raise CompileError(f"{self.name} is empty")
        depth = 0
        for number, line in enumerate(_brackets(file).split(b"\n"), start=1):
            depths = list(accumulate((_DEPTH_CHANGE.get(c, 0) for c in line), initial=depth))
            if max(depths) > DEEPEST_NESTING:
                limit = f"brackets nest more than {DEEPEST_NESTING} deep"
                raise CompileError(f"{self.name}:{number}: {limit}")
            depth = depths[-1]


def keep_on_one_thread(context: ir.Context) -> None:
    """Contexts share one pool of threads, for which a process that is forked later would wait."""
    context.enable_multithreading(False)


def read_text(name: str) -> str:
    text = as_text(read_bytes(name))
    if "\0" in text:
        raise RidgelineError(f"{name} is a binary file, and not text")
    return text


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A full disk in the block is this folder's, and must not be taken for the output's."""
    try:
        with TemporaryDirectory(prefix="ridge-") as folder:
            yield Path(folder)
    except BrokenPipeError:
        raise
    except OSError as error:
        place = error.filename or gettempdir()
        raise RidgelineError(f"{place}: {error.strerror or error}") from error


@contextmanager
def _opened(name: str) -> Iterator[BinaryIO]:
    try:
        with open(name, "rb") as file:
            yield file
    except OSError as error:
        raise RidgelineError(f"cannot read {name}: {error.strerror}") from None


def _rest(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return _rest(file)


def _brackets(file: BinaryIO) -> bytes:
    """The brackets and line ends outside strings and comments, found without holding the text."""
    punctuation = []
    for chunk in _chunks(file):
        if not chunk.isalnum():  # Nearly all of a large model is weights in hexadecimal.
            plain = re.sub(rb'\\[\\"]|->|[<>]=', b"", chunk)
            punctuation.append(plain.translate(None, _NOT_PUNCTUATION))
    return re.sub(rb'"[^"\n]*"|//.*', b"", b"".join(punctuation))


def _without_empty_resources(file: BinaryIO) -> bytes | None:
    """The text with a plain constant for each use of an empty resource, if it has any.

    MLIR loses the alignment of such a resource in parsing, and then writes bytecode that it cannot
    read. Exporters make one for a weight without elements.
    """
    # Each chunk with the end of the one before.
    spans = (before[-16:] + chunk for before, chunk in pairwise(chain([b""], _chunks(file))))
    if not any(re.search(_EMPTY_BLOB, span) for span in spans if b'"' in span):
        return None
    file.seek(0)
    program, mark, resources = file.read().rpartition(b"dialect_resources")
    keys = re.findall(rb'[{,]\s*("[^"\n]*"|[\w$.]+)\s*:\s*' + _EMPTY_BLOB, resources)
    uses = rb"dense_resource<\s*(?:%b)\s*>" % b"|".join(map(re.escape, keys))
    program, count = re.subn(uses, lambda use: b"dense<>".ljust(len(use[0])), program)
    return program + mark + resources if count else None


def _parse_to_bytecode(text: bytes, name: str, destination: Path) -> None:
    """Only IREE's session API parses a whole file from memory under a name of our choosing.

    `text` ends with a NUL, which spares it a copy.
    """
    session = api.Session()
    session.context.allow_unregistered_dialects = bool(re.search(rb'["#]ridge\.', text))
    keep_on_one_thread(session.context)
    invocation = session.invocation()
    errors: list[str] = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        place = re.search(r":\d+:\d+", str(diagnostic.location).rpartition('"')[2])
        errors.append(f"{name}{place[0] if place else ''}: {diagnostic.message}")
        return True

    buffer_name = name.encode(errors="replace").decode()
    with session.context.attach_diagnostic_handler(record):
        source = api.Source.wrap_buffer(session, text, buffer_name=buffer_name)
        if not invocation.parse_source(source):
            raise IreeError(errors[0].partition("\n")[0], tuple(errors))
    with destination.open("wb") as file:
        invocation.export_module().write_bytecode(file)

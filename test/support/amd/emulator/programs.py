"""Machine code as basic blocks. LLVM disassembles a function when it is first entered."""

import re
from collections import namedtuple
from dataclasses import dataclass
from functools import lru_cache

from ..llvm import run_llvm
from . import accesses, control, lanes, matrices, packed, scalar, vector
from .faults import Fault, Unsupported
from .instructions import Instruction

_DECODERS = {
    **scalar.DECODERS,
    **vector.DECODERS,
    **packed.DECODERS,
    **lanes.DECODERS,
    **matrices.DECODERS,
    **accesses.DECODERS,
}

_LINE = re.compile(r"^\t(\S.*?) *// (\w+):((?: \w{8})+)", re.MULTILINE)

Line = namedtuple("Line", "text first_word address next_address")


@dataclass(frozen=True)
class Block:
    """`steps` pairs each line with the function that runs it. `leave` gives the next addresses."""

    steps: list
    leave: control.Transfer
    mnemonics: frozenset


class Program:
    """`functions` has the range of addresses of each."""

    def __init__(self, elf, functions):
        self._elf = elf
        self._functions = functions
        self._lines = {}
        self._targets = set()
        self._blocks = {}

    def listing(self, address):
        """The lines of the function that holds `address`."""
        function = next((each for each in self._functions if address in each), None)
        if function is None:
            raise Fault(f"there is no code at {address:#x}")
        span = f"--start-address={function.start}", f"--stop-address={function.stop}"
        printed = run_llvm("llvm-objdump", "-d", "-z", *span, given=self._elf).decode()
        return [
            Line(text, int(words.split()[0], 16), int(at, 16), int(at, 16) + 4 * len(words.split()))
            for text, at, words in _LINE.findall(printed)
        ]

    def block(self, address):
        if address not in self._blocks:
            self._blocks[address] = self._decode_block(address)
        return self._blocks[address]

    def _line(self, address):
        if address not in self._lines:
            lines = self.listing(address)
            self._lines |= {line.address: line for line in lines}
            self._targets |= {control.branch_target(line) for line in lines}
        return self._lines[address]

    def _decode_block(self, address):
        steps, mnemonics = [], set()
        while True:
            line = self._line(address)
            mnemonic, step = decode(line.text)
            mnemonics.add(mnemonic)
            if mnemonic in control.TRANSFERS:
                return Block(steps, control.TRANSFERS[mnemonic](line), frozenset(mnemonics))
            if step:
                steps.append((line, step))
            address = line.next_address
            # Waves that have jumped ahead wait at a branch's target for the others.
            if address in self._targets:
                return Block(steps, control.fall_through(line), frozenset(mnemonics))


@lru_cache(maxsize=1 << 16)
def decode(text):
    """The mnemonic, and a function of `Waves` unless the instruction is idle or ends a block."""
    instruction = Instruction.parse(text)
    mnemonic = instruction.mnemonic
    if mnemonic in control.IDLE or mnemonic in control.TRANSFERS:
        return mnemonic, None
    if mnemonic not in _DECODERS:
        raise Unsupported(f"`{text}`: unknown instruction")
    try:
        step = _DECODERS[mnemonic](instruction)
    except Unsupported as error:
        raise Unsupported(f"`{text}`: {error}") from None
    if instruction.modifiers:
        raise Unsupported(f"`{text}`: unknown modifier {', '.join(instruction.modifiers)}")
    return mnemonic, step

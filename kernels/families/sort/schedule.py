"""How a sort is divided among threads, and how a key and its position share their words."""

from dataclasses import dataclass

from ridgeline.formats.picks import setting
from ridgeline.ir.dtypes import I32, I64, DType
from ridgeline.ir.sizes import UNBOUNDED
from ridgeline.targets.gpus import LARGEST_I32_INDEX

NETWORK, SELECTION, RADIX = "network", "selection", "radix"

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS


@dataclass(frozen=True)
class SortSchedule:
    """A workgroup holds a tile of `items` keys a thread.

    A `network` sorts rows of up to a tile. A `selection` finds up to `kept` keys of each row, and
    a network then sorts them. A `radix` sort takes any row. With `index_bits` of 32, rows must be
    shorter than `LARGEST_I32_INDEX`.
    """

    algorithm: str = setting("algorithm")
    threads: int = setting("threads")
    items: int = setting("items")
    kept: int = setting("kept", 0)
    index_bits: int = setting("index_bits", 32)
    occupancy: int = setting("occupancy", 0)

    @property
    def tile(self) -> int:
        return self.threads * self.items

    @property
    def longest_row(self) -> int:
        if self.algorithm == NETWORK:
            return self.tile
        return LARGEST_I32_INDEX if self.index_bits == 32 else UNBOUNDED

    @property
    def position_type(self) -> DType:
        return I32 if self.index_bits == I32.bits else I64


@dataclass(frozen=True)
class Packing:
    """An *entry* is a key and its position, in one word where they fit and otherwise in two.

    Each field starts at the highest free bit. So entries compare as unsigned numbers, no two of a
    row are equal, and any way to sort them is stable.
    """

    key_bits: int
    position_bits: int

    @property
    def words(self) -> tuple[DType, ...]:
        bits = self.key_bits + self.position_bits
        if bits <= I64.bits:
            return (word_for(bits),)
        return word_for(self.key_bits), word_for(self.position_bits)

    @property
    def bytes(self) -> int:
        return sum(word.bytes for word in self.words)

    @property
    def position_shift(self) -> int:
        """In the last word."""
        above = self.key_bits if len(self.words) == 1 else 0
        return self.words[-1].bits - above - self.position_bits


def word_for(bits: int) -> DType:
    return I32 if bits <= I32.bits else I64

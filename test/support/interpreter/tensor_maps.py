"""Hopper's tensor memory accelerator: maps built on the device, and copies of boxes."""

import numpy as np

from .accesses import locate
from .barriers import each_thread, mbarrier_at, owner_of, peer
from .decoding import effect
from .faults import Fault, Unsupported
from .ptx import instruction
from .values import integer_attribute, keyword_attribute, scalar, segments, to_bytes, uniform

MAP_BYTES = 128

# The hardware's encoding is private, so this one is our own. Enums are held as their text.
_MAP = np.dtype(
    [
        ("global_address", "i8"),
        ("global_stride", "i8", 4),
        ("global_dim", "u4", 5),
        ("box_dim", "u4", 5),
        ("element_stride", "u4", 5),
        ("rank", "u4"),
        ("elemtype", "S6"),
        ("swizzle_mode", "S6"),
        ("interleave_layout", "S6"),
        ("fill_mode", "S6"),
    ]
)
_SWIZZLE_BYTES = {b"b32": 32, b"b64": 64, b"b128": 128}


def swizzled(addresses, span):
    """A span of 16 bytes is no swizzle."""
    return addresses ^ ((addresses >> 7) & (span // 16 - 1)) << 4


@effect("nvvm.tensormap.replace")
def _replace_field(op):
    dtype, start = _MAP.fields[keyword_attribute(op, "field")]
    start += integer_attribute(op, "ord", 0) * dtype.base.itemsize
    choice = [keyword_attribute(op, "new_value_attr")] if len(op.operands) == 1 else None

    def replace(threads, address, value=choice):
        shared, addresses = threads.workgroup.shared, threads.active(address)
        shared.check_alignment(addresses, MAP_BYTES)
        rows = to_bytes(threads.active(np.asarray(value).astype(dtype.base)))
        shared.write(addresses + start, rows, threads.waves)

    return replace


@instruction("tensormap.cp_fenceproxy")
def _publish(mnemonic):
    def publish(threads, target, draft, _):
        threads.require_whole_waves("tensormap.cp_fenceproxy")
        workgroup, wave = threads.workgroup, threads.waves[:1]
        address = uniform(threads.active(target))
        memory, offsets = locate(threads, scalar(address), shared=False)
        memory.check_alignment(offsets, MAP_BYTES)
        memory.write(
            offsets, workgroup.shared.read(threads.active(draft)[:1], MAP_BYTES, wave), wave
        )
        workgroup.hardware["tensor map", address] = threads.clocks.now(wave[0])

    return publish


class Box:
    """The box of a map at some coordinates, and the part of it that is inside the tensor."""

    def __init__(self, threads, map_address, coordinates):
        fields, rank = _read_map(threads, map_address), len(coordinates)
        bits = "".join(filter(str.isdigit, fields["elemtype"].decode())) or 8
        size = int(bits) // 8
        sides, extents = fields["box_dim"][:rank].tolist(), fields["global_dim"][:rank].tolist()
        strides = fields["global_stride"][: rank - 1]
        self._row_bytes = sides[0] * size
        self._span = _SWIZZLE_BYTES.get(bytes(fields["swizzle_mode"]), 16)
        for holds, rule in (
            (fields["rank"] == rank - 1, f"must have the rank of its {rank} coordinates"),
            (fields["global_address"] % 16 == 0, "needs a base that is a multiple of 16"),
            (not (strides % 16).any(), f"needs strides that are multiples of 16, not {strides}"),
            (((strides >= 0) & (strides < 2**40)).all(), "needs strides from 0 to 2^40"),
            (min(extents) > 0, "cannot have an extent of 0"),
            (0 < min(sides) <= max(sides) <= 256, f"needs box sides from 1 to 256, not {sides}"),
            (self._row_bytes % 16 == 0, "needs box rows that are a multiple of 16 bytes"),
            (self._span in (16, self._row_bytes), "needs box rows as wide as its swizzle"),
            ((fields["element_stride"][:rank] == 1).all(), "needs element strides of 1"),
            (coordinates[0] * size % 16 == 0, "needs a box that starts on a multiple of 16 bytes"),
        ):
            if not holds:
                raise Fault(f"a tensor map {rule}")

        first, stop = max(coordinates[0], 0), min(coordinates[0] + sides[0], extents[0])
        self.width = max(stop - first, 0) * size
        self.columns = (first - coordinates[0]) * size + np.arange(self.width)
        self.memory, offsets = locate(threads, scalar(fields["global_address"]), shared=False)
        offsets, inside = offsets + first * size, np.array([self.width > 0])
        for start, side, extent, stride in zip(
            coordinates[1:], sides[1:], extents[1:], strides, strict=True
        ):
            index = start + np.arange(side)[:, None]
            offsets = (offsets + index * stride).ravel()
            inside = (inside & (index >= 0) & (index < extent)).ravel()
        self.rows, self.offsets = np.flatnonzero(inside), offsets[inside]
        self.data = np.zeros((len(inside), self._row_bytes), np.uint8)

    def shared_pieces(self, shared, address):
        """Where each 16 bytes of the box lie."""
        shared.check_alignment(scalar(address), 128)
        return swizzled(address + np.arange(0, self.data.size, 16), self._span)


def _read_map(threads, address):
    published = threads.workgroup.hardware.get(("tensor map", address))
    if published and not threads.know_of(published):
        raise Fault("race: a tensor map is used with no barrier since another wave built it")
    memory, offsets = locate(threads, scalar(address), shared=False)
    fields = memory.read(offsets, MAP_BYTES, threads.waves).view(_MAP)[0, 0]
    if fields["interleave_layout"] not in (b"", b"no_int") or b"nan" in fields["fill_mode"]:
        raise Unsupported("interleaved and NaN-filled tensor maps are not modelled")
    return fields


def _require_plain(op, *extras):
    if any(extras) or keyword_attribute(op, "mode") != "tile":
        raise Unsupported("only unpredicated copies of tiles are modelled")


@effect("nvvm.cp.async.bulk.tensor.shared.cluster.global")
def _load(op):
    split = segments(op)
    *_, im2col, _, _, predicate = split(list(op.operands))
    _require_plain(op, im2col, predicate)

    def load(threads, *operands):
        for numbers in each_thread(threads, *operands):
            (target,), (tensor_map,), coordinates, (done,), _, mask, *_ = split(numbers)
            box, wave = Box(threads, tensor_map, coordinates), threads.waves[0]
            if len(box.rows):
                box.data[np.ix_(box.rows, box.columns)] = box.memory.read(
                    box.offsets, box.width, None
                )
            (owner, target), (_, done) = owner_of(threads, target), owner_of(threads, done)
            ranks = [rank for rank in range(16) if mask and mask[0] >> rank & 1]
            for workgroup in [peer(threads, rank) for rank in ranks] if mask else [owner]:
                pieces = box.shared_pieces(workgroup.shared, target)
                barrier = mbarrier_at(threads, workgroup, done)
                barrier.deliver(workgroup.shared, pieces, box.data.reshape(-1, 16), wave)

    return load


@effect("nvvm.cp.async.bulk.tensor.global.shared.cta")
def _store(op):
    split = segments(op)
    _require_plain(op, split(list(op.operands))[-1])

    def store(threads, *operands):
        for numbers in each_thread(threads, *operands):
            (tensor_map,), (source,), coordinates, *_ = split(numbers)
            if min(coordinates) < 0:
                raise Fault(f"a tensor store starts at the negative coordinates {coordinates}")
            box, shared = Box(threads, tensor_map, coordinates), threads.workgroup.shared
            pieces = box.shared_pieces(shared, source).reshape(len(box.data), -1)
            if len(box.rows):
                # What is dropped need not have been written.
                kept = pieces[box.rows, : -(-box.width // 16)].ravel()
                data = shared.read_by_unit("bulk copy", kept, 16, threads.waves[0])
                box.memory.write(box.offsets, data.reshape(len(box.rows), -1)[:, : box.width], None)

    return store


@instruction("cp.async.bulk.prefetch.L2")
def _prefetch(mnemonic):
    def prefetch(threads, addresses, sizes):
        for address, size in each_thread(threads, addresses, sizes):
            memory, offsets = locate(threads, scalar(address), shared=False)
            memory.check_alignment(np.append(offsets, size), 16)
            memory.check_bounds(offsets, size)

    return prefetch

"""The two devices, their properties, and the calling thread's choice between them."""

import re
import struct
from functools import cache

from .caller import caller
from .calls import Handle, OutInt, OutWord, call, u32
from .errors import Error, require
from .heap import heap
from .machine import machine

MOST_THREADS = 1024
_VERSION = 70_100_000


class Device(Handle):
    """As in HIP, a context is only a name for a device."""

    invalid = Error.InvalidContext

    def __init__(self, number):
        super().__init__()
        self.number = number
        self.peers = set()
        self.pending = {}
        self.error = Error.Success

    def report_fault(self):
        require(not self.error, self.error)


DEVICES = Device(0), Device(1)


def current_device():
    return DEVICES[caller.device_number]


def numbered(word):
    require(u32(word) < len(DEVICES), Error.InvalidDevice)
    return DEVICES[u32(word)]


def _name():
    return (machine.settings.name or machine.chip.product).encode()


def _properties():
    """Each with its `hipDeviceAttribute_t`, layout, and offsets in the R0000 and R0600 structs."""
    chip, settings = machine.chip, machine.settings
    return [
        (None, "256s", 0, 0, _name()),
        (None, "256s", 396, 1160, f"{chip.name}:sramecc+:xnack-".encode()),  # gcnArchName
        (None, "Q", 256, 288, settings.memory_bytes),  # totalGlobalMem
        (74, "Q", 264, 296, chip.lds_bytes),  # sharedMemPerBlock
        (10002, "Q", 376, 1416, chip.lds_bytes),  # maxSharedMemoryPerMultiProcessor
        (87, "i", 276, 308, 64),  # warpSize
        (56, "i", 280, 320, MOST_THREADS),  # maxThreadsPerBlock
        *((26 + n, "i", 284 + 4 * n, 324 + 4 * n, MOST_THREADS) for n in range(3)),  # maxThreadsDim
        (23, "i", 328, 360, 9),  # major
        (61, "i", 332, 364, int(chip.name[4])),  # minor
        (63, "i", 336, 388, settings.compute_units or chip.compute_units),  # multiProcessorCount
        (19, "i", 340, 616, chip.l2_bytes),  # l2CacheSize
        (57, "i", 344, 624, 2048),  # maxThreadsPerMultiProcessor
    ]


# ConcurrentManagedAccess, ManagedMemory and MemoryPoolsSupported.
_CAPABILITIES = {9: 1, 24: 1, 88: 0}


def _write_properties(address, revision, size):
    data = bytearray(size)
    for _, layout, *offsets, value in _properties():
        struct.pack_into(f"<{layout}", data, offsets[revision], value)
    caller.write(address, data)


@call
def hipGetDeviceProperties(properties: int, device: numbered):
    """The symbol has the old struct. Headers since ROCm 6 give this name to the next one."""
    _write_properties(properties, 0, 792)


@call
def hipGetDevicePropertiesR0600(properties: int, device: numbered):
    _write_properties(properties, 1, 1472)


@call
def hipDeviceGetAttribute(result: OutInt, attribute: u32, device: numbered):
    known = {number: value for number, *_, value in _properties()} | _CAPABILITIES
    require(attribute in known)
    result(known[attribute])


@call
def hipDeviceGetName(name: int, size: u32, device: numbered):
    require(size)
    caller.write(name, _name()[: size - 1] + b"\0")


@call
def hipDeviceGetUuid(uuid: int, device: numbered):
    caller.write(uuid, b"%016x" % (device.number + 1))


@call
def hipInit(flags: u32):
    require(flags == 0)


@call
def hipDriverGetVersion(result: OutInt):
    result(_VERSION)


@call
def hipGetDeviceCount(result: OutInt):
    result(len(DEVICES))


@call
def hipDeviceGet(result: OutInt, device: numbered):
    result(device.number)


@call
def hipGetDevice(result: OutInt):
    result(caller.device_number)


@call
def hipSetDevice(device: numbered):
    caller.device_number = device.number


@call
def hipDeviceCanAccessPeer(result: OutInt, device: numbered, peer: numbered):
    result(device is not peer)


@call
def hipDeviceEnablePeerAccess(peer: numbered, flags: u32):
    require(flags == 0)
    require(peer is not current_device(), Error.InvalidDevice)
    require(peer not in current_device().peers, Error.PeerAccessAlreadyEnabled)
    current_device().peers.add(peer)


@call
def hipDeviceDisablePeerAccess(peer: numbered):
    require(peer in current_device().peers, Error.PeerAccessNotEnabled)
    current_device().peers.remove(peer)


@call
def hipDevicePrimaryCtxRetain(result: OutWord, device: numbered):
    result(device.handle)


@call
def hipDevicePrimaryCtxRelease(device: numbered):
    """A device's context lives as long as the process."""


@call
def hipCtxGetCurrent(result: OutWord):
    result(current_device().handle)


@call
def hipCtxSetCurrent(context: int):
    device = Device.of(context) if context else None
    del caller.contexts[-1:]
    if device:
        hipCtxPushCurrent(device)


@call
def hipCtxPushCurrent(device: Device.of):
    caller.contexts.append(device)
    caller.device_number = device.number


@call
def hipCtxPopCurrent(result: int):
    """Unlike CUDA's, HIP's leaves the popped device current."""
    require(caller.contexts, Error.InvalidContext)
    popped = caller.contexts.pop()
    if result:
        OutWord(result)(popped.handle)


@cache
def _text(text):
    return heap.store(text.encode() + b"\0").start


def _error(word):
    return Error(u32(word)) if u32(word) in list(Error) else Error.Unknown


@call
def hipGetErrorName(error: _error):
    return _text(error.spelling)


@call
def hipGetErrorString(error: _error):
    return _text(re.sub("(?<=.)(?=[A-Z])", " ", error.name).lower() if error else "no error")


@call
def hipGetLastError():
    error, caller.last_error = caller.last_error, Error.Success
    return error

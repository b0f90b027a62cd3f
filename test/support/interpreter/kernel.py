"""One export of a `stream.executable`: its grid, its shared memory and its launch."""

import itertools
import math
import re

import numpy as np
from iree.compiler import ir

from .accesses import stored_dtype
from .decoding import Decoder
from .faults import Fault, Unsupported
from .memory import SharedMemory
from .ordering import Clocks
from .threads import Frame, Threads, Workgroup, interleave
from .values import attribute, shape_of, uniform

MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_THREADS = 1024
MAX_BINDINGS = 16
MAX_CONSTANT_WORDS = 64


def _nested_ops(op):
    for region in op.regions:
        for block in region.blocks:
            for child in block.operations:
                yield child.operation
                yield from _nested_ops(child)


def _lay_out_shared_memory(ops):
    """Each allocation's addresses: aligned to 16 bytes and no more, with gaps between them."""
    allocations, end = {}, 0
    for op in ops:
        if op.name == "memref.alloc":
            memref = op.result.type
            if "workgroup" not in str(memref.memory_space) or not memref.has_static_shape:
                raise Unsupported(f"{memref} is not workgroup memory of a static size")
            start = (end // 1024 + 2) * 1024 + 16
            end = start + math.prod(shape_of(memref)) * stored_dtype(memref).itemsize
            allocations[op] = range(start, end)
    return allocations


def _parts_waves(op):
    """Whether waves that have different jobs wait for each other with it."""
    if op.name == "nvvm.barrier":
        return len(op.operands) > 0
    return bool(re.search("mbarrier|wgmma", str(attribute(op, "asm_string", op.name))))


def _check_fences(ops):
    """AMD's barrier does not wait for memory."""
    names = [None, *(op.name for op in ops)]
    for before, name, after in zip(names, names[1:], names[2:], strict=False):
        if name == "rocdl.s.barrier" and not before == after == "llvm.fence":
            raise Fault("an s_barrier needs a fence on each side")


class Kernel:
    def __init__(self, executable, name):
        self.name = name
        children = [op.operation for op in executable.regions[0].blocks[0].operations]
        export = ir.SymbolTable(executable)[name].operation
        module = next(op for op in children if op.name == "builtin.module")
        function = ir.SymbolTable(module)[export.attributes["function_ref"].value].operation
        self._read_launch_attributes(function)

        ops = list(_nested_ops(function))
        _check_fences(ops)
        self.allocations = _lay_out_shared_memory(ops)
        self._in_lockstep = not any(map(_parts_waves, ops))
        decoder = Decoder()
        self._count = decoder.block(export.regions[0].blocks[0])
        self._body = decoder.block(function.regions[0].blocks[0])
        self._initial_values = decoder.initial_values()
        self.parameter_types = [str(x.type) for x in function.regions[0].blocks[0].arguments]
        self._check_parameters()

    def _read_launch_attributes(self, function):
        info = str(attribute(function, "translation_info"))
        size = re.search(r"no_pipeline workgroup_size = \[(.*?)\] subgroup_size = (\d+)", info)
        if not size:
            raise Fault(f"{self.name} needs `no_pipeline` with a workgroup and a subgroup size")
        self.workgroup_size = (*map(int, size[1].split(",")), 1, 1)[:3]
        self.thread_count, self.wave_size = math.prod(self.workgroup_size), int(size[2])
        if self.thread_count > MAX_THREADS:
            raise Fault(f"{self.name} has {self.thread_count} threads, over {MAX_THREADS}")
        self._cluster_size, *others = attribute(function, "nvvm.cluster_dim", [1])
        if math.prod(others) != 1:
            raise Unsupported("clusters are modelled along x only")

    def _check_parameters(self):
        types = self.parameter_types
        bindings = types.count("!stream.binding")
        words = len(types) - bindings + sum(name in ("index", "i64", "f64") for name in types)
        if bindings > MAX_BINDINGS or words > MAX_CONSTANT_WORDS:
            raise Fault(
                f"{self.name} takes {bindings} bindings and {words} words of constants, "
                f"but drivers allow {MAX_BINDINGS} and {MAX_CONSTANT_WORDS}"
            )

    def grid(self, workload):
        if len(workload) != len(self._count.arguments):
            raise Fault(f"{self.name} takes a workload of {len(self._count.arguments)} sizes")
        counts = finish(self._count.run(Frame(self._initial_values.copy()), workload))
        grid = tuple(map(uniform, counts))
        if any(grid) and not all(0 < n <= limit for n, limit in zip(grid, MAX_GRID, strict=True)):
            raise Fault(f"{self.name} has the grid {grid}: not (0, 0, 0), nor from 1 to {MAX_GRID}")
        if grid[0] % self._cluster_size:
            raise Fault(f"{self.name} has the grid {grid}, with clusters of {self._cluster_size}")
        return grid

    def launch(self, grid, arguments, bindings):
        firsts = range(0, grid[0], self._cluster_size)
        for z, y, x in itertools.product(range(grid[2]), range(grid[1]), firsts):
            ids = [(x + rank, y, z) for rank in range(self._cluster_size)]
            self._run_cluster(ids, grid, arguments, bindings)

    def _run_cluster(self, ids, grid, arguments, bindings):
        waves = -(-self.thread_count // self.wave_size)
        clocks, cluster, coroutines = Clocks(waves * len(ids), len(ids)), [], {}
        together = self.thread_count if self._in_lockstep else self.wave_size
        for rank, id_ in enumerate(ids):
            shared = SharedMemory(self.allocations.values(), clocks) if self.allocations else None
            workgroup = Workgroup(self, id_, grid, bindings, shared, clocks, cluster)
            cluster.append(workgroup)
            for first in range(0, self.thread_count, together):
                members = np.arange(first, min(first + together, self.thread_count))
                threads = Threads(self._initial_values.copy(), workgroup, members, rank * waves)
                name = f"threads {first}-{members[-1]} of workgroup {id_} of {self.name}"
                coroutines[name] = self._run_threads(threads, arguments)
                workgroup.running += 1
        interleave(coroutines)

    def _run_threads(self, threads, arguments):
        yield from self._body.run(threads, arguments)
        workgroup = threads.workgroup
        workgroup.running -= 1
        if not workgroup.running and not self._in_lockstep and workgroup.shared:
            workgroup.shared.check_idle()


def finish(coroutine):
    """The return value of a coroutine that has nobody to wait for."""
    try:
        next(coroutine)
    except StopIteration as stop:
        return stop.value
    raise Fault("host code cannot wait for threads")

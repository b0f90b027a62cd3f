"""Finds a gemm or a convolution in a dispatch by its maps and its body, never by op name."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.contractions import factor_steps
from ridgeline.ir.dispatch import Dispatch, LoopNest, Shape
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import size
from ridgeline.kernels.expression.steps import Layout
from ridgeline.kernels.families.epilogues import fuse_epilogue, paired_loop
from ridgeline.kernels.families.factors import Factor, common_type
from ridgeline.kernels.families.gemm.block_scales import ScaledBlocks, find_scaled_blocks
from ridgeline.kernels.families.gemm.choices import find_choice, with_choice_loop
from ridgeline.kernels.families.gemm.convolution import Convolution
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.families.sliding import find_image, only_reduction, read_image
from ridgeline.kernels.hardware.matrix_cores import missing_fp8
from ridgeline.targets.gpus import LARGEST_I32_INDEX

_FEW_ROWS = 64


@lru_cache(maxsize=8)
def recognize(dispatch: Dispatch, arch: str) -> list[GemmProblem]:
    """One gemm, or one for each phase of a transposed convolution, or none for other work.

    Raises `Declined` for a contraction that is out of reach.
    """
    blocks = find_scaled_blocks(dispatch)
    nest = blocks.product if blocks else only_reduction(dispatch)
    if nest is None or (steps := factor_steps(nest)) is None:
        return []
    if blocks:
        problems = _of_scaled_blocks(dispatch, blocks, steps, arch)
    elif image := find_image(dispatch, nest):
        convolution = Convolution.of(dispatch, nest, image, steps, arch)
        problems = [phase.as_gemm() for phase in convolution.phases()] if convolution else []
    else:
        problems = _of_matrices(dispatch, nest, steps, arch)
    for problem in problems:
        _check(problem, nest.results[0].dtype)
    return problems


def _of_matrices(
    dispatch: Dispatch, nest: LoopNest, steps: tuple[int, ...], arch: str
) -> list[GemmProblem]:
    factors = [Factor.of(dispatch, nest, step) for step in steps]
    extents, origins, factors, changes = _without_divisions(nest.extents, factors)
    loops = [loop for loop, extent in enumerate(extents) if extent != 1]
    parallel = [loop for loop in loops if origins[loop] not in nest.reduction_loops]
    reduced = [loop for loop in loops if loop not in parallel]
    if chosen := find_choice(factors, extents, reduced):
        extents, factors = chosen.extents, [chosen.other, chosen.chosen]
        changes.append(with_choice_loop)
    a, b = common_type(factors, missing_fp8(arch))
    paired = paired_loop(dispatch, nest) if chosen else None
    if chosen and paired is not None:
        chosen = chosen.paired_along(origins.index(paired))
        parallel.remove(*chosen.pair)
    if not any(a.varies(loop) != b.varies(loop) for loop in parallel) and parallel:
        return []
    if not all(a.varies(loop) and b.varies(loop) for loop in reduced):
        return []
    epilogue = fuse_epilogue(dispatch, nest, paired=paired)
    for change in changes:
        epilogue = epilogue.with_layouts(change)
    problem = GemmProblem.of(extents, a, b, epilogue, parallel, reduced, chosen=chosen)
    if chosen:
        return [problem]
    return [_with_gathered_rows(dispatch, nest, steps, arch, problem) or problem]


def _of_scaled_blocks(
    dispatch: Dispatch, blocks: ScaledBlocks, steps: tuple[int, ...], arch: str
) -> list[GemmProblem]:
    nest = blocks.product
    factors = [Factor.of(dispatch, nest, step) for step in steps]
    a, b = common_type(factors, missing_fp8(arch))
    loops = [loop for loop, extent in enumerate(nest.extents) if extent != 1]
    reduced = [loop for loop in loops if loop in (blocks.loop, *nest.reduction_loops)]
    if not all(a.varies(loop) and b.varies(loop) for loop in reduced):
        return []
    if not set(blocks.scaling.read_buffers).isdisjoint(blocks.epilogue.written_buffers):
        raise Overwrites("it overwrites its own scales")
    parallel = [loop for loop in loops if loop not in reduced]
    return [GemmProblem.of(nest.extents, a, b, blocks.epilogue, parallel, reduced, blocks)]


def _without_divisions(
    extents: Shape, factors: list[Factor]
) -> tuple[Shape, list[int], list[Factor], list[Callable[[Layout], Layout]]]:
    """Splits the loops that a factor divides, as `scales[k // 128]` does, to make reads linear.

    Gives the new extents, each new loop's old one, the factors, and each split of a layout.
    """
    origins, changes = list(range(len(extents))), list[Callable[[Layout], Layout]]()
    while True:
        simpler = [factor.simplified(extents) for factor in factors]
        factors, wanted = [f for f, _ in simpler], [at for _, splits in simpler for at in splits]
        if not wanted:
            return extents, origins, factors, changes
        loop, inner = wanted[0]
        extents = (*extents[:loop], extents[loop] // inner, size(inner), *extents[loop + 1 :])
        origins.insert(loop, origins[loop])
        changes.append(partial(Layout.split, axis=loop, inner=inner))
        factors = [factor.with_layouts(changes[-1]) for factor in factors]


def _with_gathered_rows(
    dispatch: Dispatch, nest: LoopNest, steps: tuple[int, ...], arch: str, problem: GemmProblem
) -> GemmProblem | None:
    """A 1x1 convolution with a stride is a batch of short matrices, but as windows it is one."""
    if problem.m.high >= _FEW_ROWS or problem.preparation or set(problem.b.batch_strides) != {0}:
        return None
    for position in range(len(nest.inputs)):
        with suppress(Declined):
            image = read_image(dispatch, nest, position)
            convolution = Convolution.of(dispatch, nest, image, steps, arch)
            found = convolution and convolution.as_gemm()
            if found and found.a.window and found.n == problem.n and not found.preparation:
                return found
    return None


def _check(problem: GemmProblem, summed_in: DType) -> None:
    # The kernels sum in 32 bits, which serves a wider integer only if they cannot overflow.
    is_wider = summed_in.bits > problem.accumulator_dtype.bits and problem.dtype != summed_in
    if is_wider and (summed_in.is_float or problem.k.high << 2 * (problem.dtype.bits - 1) >= 2**31):
        raise Declined(
            f"it sums in {summed_in}, and the gemm kernels sum in {problem.accumulator_dtype}"
        )
    if {problem.a.buffer, problem.b.buffer} & set(problem.epilogue.written_buffers):
        raise Overwrites("it overwrites one of its own factors")
    choosing = problem.choice.expression.read_buffers if problem.choice else ()
    if not set(choosing).isdisjoint(problem.epilogue.written_buffers):
        raise Overwrites("it overwrites what chooses its matrices")
    if max(extent.low for extent in (problem.m, problem.n, problem.k)) > LARGEST_I32_INDEX:
        raise Declined("a side of its matrices does not fit 31 bits")

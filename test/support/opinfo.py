"""PyTorch's own samples of its ops, through the back end and against eager.

PYTHONPATH=test python -m support.opinfo [OP ...] [--device cuda] [--count 500] [--extremes]
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from math import inf, nan
from multiprocessing import get_context
from operator import attrgetter
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ridgeline import EagerFallbackWarning
from ridgeline.torch import graphs

# This import would forbid setting PyTorch's flags, for every later test of the process.
with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo

# What the architectures call, by the last word of an OpInfo's name.
USED = """
    __getitem__ abs adaptive_avg_pool1d adaptive_avg_pool2d add addmm all arange avg_pool2d baddbmm
    batch_norm bmm bool broadcast_to cat chunk clamp clone contiguous conv1d conv2d cos cumsum diff
    div dropout embedding empty empty_like eq expand flatten float floor_divide full full_like
    gather ge gelu group_norm gt hardsigmoid hardswish histc index_copy index_put index_select int
    layer_norm le linear log long lt masked_fill matmul max max_pool2d mean min mul
    multi_head_attention_forward ne neg new_empty new_ones ones pad permute pow relu repeat
    repeat_interleave reshape reshape_as roll rsqrt scaled_dot_product_attention scatter sigmoid
    silu sin softmax sort split sqrt squeeze stack sub sum tanh to topk transpose unbind unsqueeze
    view where zeros zeros_like
""".split()  # noqa: SIM905
# More whose results turn on a NaN, a sign or an overflow.
ALSO_FOR_EXTREMES = """
    addcmul amax amin any argmax argmin argsort atan2 bfloat16 bitwise_and bitwise_not bitwise_or
    bitwise_xor byte ceil char clamp_max clamp_min count_nonzero cumprod elu erf exp flip floor fmod
    half hardtanh index_add interpolate isfinite isinf isnan leaky_relu lerp log1p log_softmax
    logical_and logical_not logical_or logical_xor logsumexp masked_scatter maximum minimum mish
    nan_to_num normalize prod reciprocal relu6 remainder round rsub scatter_add short sign softplus
    square std tril triu true_divide trunc var
""".split()  # noqa: SIM905
TYPES = (torch.float32, torch.bfloat16)
EXTREME_TYPES = (torch.float32, torch.int64, torch.int8, torch.uint8)
# The limits that docs/torch-compile.md states, by the type in which they show.
UNLIKE_EAGER = {
    torch.float32: (
        *("interpolate", "max_pool2d", "multi_head_attention_forward"),
        *("scaled_dot_product_attention", "byte", "char", "short", "int", "long"),
    ),
    torch.int64: ("cos", "sin"),
    torch.uint8: ("interpolate",),
}
SAMPLES_PER_GRAPH = 24


class Case(NamedTuple):
    op: str
    dtype: torch.dtype
    number: int
    is_extreme: bool


def cases(names, device, extremes=False):
    ops = (op for op in op_db if _last_word(op) in names and "triton" not in op.full_name)
    return [
        case
        for op in ops
        for dtype in (EXTREME_TYPES if extremes else TYPES)
        if op.supports_dtype(dtype, device)
        for number, given in enumerate(_samples(op.full_name, dtype, device, extremes))
        for case in [Case(op.full_name, dtype, number, extremes)]
        if not _is_random(op, given) and (not extremes or _should_agree(case, device))
    ]


def check(batch, device):
    """What is wrong with each case, if anything, and the warnings. They share one graph."""
    calls = [_call(case, device) for case in batch]
    try:
        results, in_eager = _compiled(calls)
    except Exception as error:
        if len(batch) == 1:
            return [f"{type(error).__name__}: {str(error).strip()[:300]}"], set()
        halves = [check(half, device) for half in (batch[::2], batch[1::2])]
        verdicts = [halves[at % 2][0][at // 2] for at in range(len(batch))]
        return verdicts, halves[0][1] | halves[1][1]
    return [_judge(*each) for each in zip(batch, calls, results, strict=True)], in_eager


def _last_word(op):
    return op.name.removeprefix("nn.functional.")


def _should_agree(case, device):
    """Not if it is a known limit, or if eager refuses the new values."""
    if _last_word(_op(case.op)) in UNLIKE_EAGER.get(case.dtype, ()):
        return False
    function, arguments, keywords = _call(case, device)
    try:
        function(*_copied(arguments), **_copied(keywords))
    except RuntimeError:
        return False
    return True


def _is_random(op, sample):
    """Such a sample runs in eager, and has no one right answer."""
    if "dropout" in op.name:
        return sample.kwargs.get("training", True) and 0 < sample.kwargs.get("p", 0.5) < 1
    if "multi_head" in op.name:
        return sample.args[9] > 0
    return sample.kwargs.get("dropout_p", 0) > 0


@cache
def _op(name):
    return next(op for op in op_db if op.full_name == name)


@cache
def _samples(name, dtype, device, extremes):
    torch.manual_seed(0)
    samples = list(_op(name).sample_inputs(device, dtype))
    for each in samples if extremes else ():
        each.input = tree_map(_with_extremes, each.input)
        # Other arguments are indices, counts or weights.
        if isinstance(_op(name), BinaryUfuncInfo):
            each.args = tree_map(_with_extremes, each.args)
    return samples


def _with_extremes(x):
    """NaN and infinities in an eighth of its places, or any odd integer in most. Odd is not 0."""
    if not isinstance(x, torch.Tensor) or x.dtype == torch.bool:
        return x
    draws = torch.randint(24, x.shape, device=x.device)
    if x.is_floating_point():
        return x.where(draws >= 3, x.new_tensor([nan, inf, -inf])[draws % 3])
    return x.where(draws >= 16, torch.randint_like(draws, -(2**40), 2**40).to(x.dtype) | 1)


def _call(case, device):
    op, sample = _op(case.op), _samples(case.op, case.dtype, device, case.is_extreme)[case.number]
    # Some OpInfos wrap their function in a seeding that Dynamo cannot trace.
    is_wrapped = any(word in op.name for word in ("dropout", "attention", "empty"))
    function = op.op
    if is_wrapped and not op.name.startswith("new_"):
        function = attrgetter(op.name)(torch)
    return function, (sample.input, *sample.args), sample.kwargs


def _compiled(calls):
    torch._dynamo.reset()
    graphs._warned.clear()

    def run(calls):
        return [function(*arguments, **keywords) for function, arguments, keywords in calls]

    with torch.no_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = torch.compile(run, backend="ridgeline", dynamic=False)(_copied(calls))
    return results, {str(w.message) for w in caught if w.category is EagerFallbackWarning}


def _copied(values, convert=lambda x: x):
    return tree_map(lambda x: convert(x.clone()) if isinstance(x, torch.Tensor) else x, values)


def _judge(case, call, actual):
    """An error against float64 may be three times eager's, and a rounding or two."""
    function, *given = call
    arguments, keywords = _copied(given)
    expected = tree_leaves(function(*arguments, **keywords))
    has_ties = case.op == "topk" or (case.op == "sort" and not keywords.get("stable"))
    if has_ties:
        # Any of several equal elements may be taken, and a top-k need not be sorted.
        x, *rest = arguments
        axis, *_ = (rest[1:] if case.op == "topk" else rest) or [keywords.get("dim", -1)]
        actual, expected = ([v, x.gather(axis, i)] for v, i in (actual, expected))
        if case.op == "topk":
            actual, expected = ([v.sort(axis)[0] for v in each] for each in (actual, expected))
    exact = expected
    if case.dtype.is_floating_point and not has_ties:
        arguments, keywords = _copied(given, lambda x: x.double() if x.dtype == case.dtype else x)
        keywords = {k: torch.float64 if v is case.dtype else v for k, v in keywords.items()}
        with suppress(RuntimeError):
            exact = tree_leaves(function(*arguments, **keywords))
    for ours, eagers, true in zip(tree_leaves(actual), expected, exact, strict=True):
        tolerances = {}
        if isinstance(eagers, torch.Tensor) and eagers.is_floating_point() and eagers.numel():
            errors = (eagers.double() - true.double()).nan_to_num(0, 0, 0).abs()
            rounding = {torch.bfloat16: 2**-7, torch.float16: 2**-10}.get(eagers.dtype, 1e-5)
            tolerances = {"atol": 3 * float(errors.max()) + 1e-5, "rtol": rounding}
        if "empty" in case.op:
            ours, eagers = torch.zeros_like(ours), torch.zeros_like(eagers)
        try:
            torch.testing.assert_close(ours, eagers, equal_nan=True, **tolerances)
        except AssertionError as error:
            return " ".join(str(error).split())
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, help="a seeded sample, spread evenly over the ops")
    parser.add_argument("--extremes", action="store_true", help="large integers, NaN, infinities")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    names = options.ops or USED + ALSO_FOR_EXTREMES * options.extremes
    chosen = sample(cases(names, options.device, options.extremes), options.count, options.seed)
    batches = [
        chosen[at : at + SAMPLES_PER_GRAPH] for at in range(0, len(chosen), SAMPLES_PER_GRAPH)
    ]
    wrong, in_eager = Counter(), set()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        each = pool.map if options.jobs > 1 else map
        outcomes = each(partial(check, device=options.device), batches)
        for batch, (verdicts, warned) in zip(batches, outcomes, strict=True):
            for message in sorted(warned - in_eager):
                print(f"{batch[0].op} to {batch[-1].op}: {message}", flush=True)
            in_eager |= warned
            print(f"{len(batch)} samples, up to {batch[-1].op}", file=sys.stderr, flush=True)
            for case, verdict in zip(batch, verdicts, strict=True):
                if verdict:
                    wrong[case.op] += 1
                    print(f"WRONG {case.op} {case.dtype} {case.number}: {verdict}", flush=True)
    print(f"{len(chosen)} samples, {wrong.total()} wrong {dict(wrong) or ''}")
    return int(bool(wrong))


def sample(every, count, seed):
    """Each op's first at random, then each one's second, and so on."""
    shuffled, seen = random.Random(seed).sample(every, len(every)), Counter()
    turns = {}
    for case in shuffled:
        seen[case.op] += 1
        turns[case] = seen[case.op]
    chosen = set(sorted(shuffled, key=turns.get)[:count])
    return [case for case in every if case in chosen]


if __name__ == "__main__":
    sys.exit(main())

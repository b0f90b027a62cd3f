"""The vendors' math libraries and NVIDIA's special function unit, as exact functions.

The hardware's own errors are not modelled, except that its unit flushes subnormal numbers.
"""

import re

import numpy as np

from .arithmetic import ELEMENTWISE
from .decoding import pure
from .faults import Unsupported

_RENAMED = {
    "pow": "math.powf",
    "rint": "math.roundeven",
    "fmod": "arith.remf",
    "fsqrt_rn": "math.sqrt",
}


@pure("llvm.call")
def _call(op):
    callee, type_ = op.attributes["callee"].value, str(op.result.type)
    suffix = "(?:f|(?<=_rn))" if type_ == "f32" else ""
    match = re.fullmatch(rf"__nv_(\w+){suffix}|__ocml_(\w+)_{type_}", callee)
    name = match and (match[1] or match[2])
    if (function := ELEMENTWISE.get(_RENAMED.get(name, f"math.{name}"))) is None:
        raise Unsupported(f"the function {callee} is not modelled on {type_}")
    return function


def _flushed(x):
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)


@pure("nvvm.rcp.approx.ftz.f")
def _reciprocal(op):
    return lambda x: _flushed(1 / _flushed(x))


@pure("nvvm.ex2", "rocdl.exp2")
def _power_of_two(op):
    return lambda x: _flushed(ELEMENTWISE["math.exp2"](x))

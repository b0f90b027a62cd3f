"""The cost report: what each dispatch site of a program costs. docs/reports.md has the format."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ridgeline.formats.codec import Format
from ridgeline.formats.picks import Settings
from ridgeline.ir.sizes import UNBOUNDED, Size, Symbol, size
from ridgeline.ir.valuation import Certainty
from ridgeline.targets.roofline import Bound, Ceilings

IREE_KERNEL = "iree"

# A compiled module carries its report in this function's reflection data, under this key.
REPORT_FUNCTION = "__ridge_meta"
REPORT_KEY = "ridge.costs"
# Beside the report, in a module without a manifest that keeps nothing from one call to the next.
STATELESS_KEY = "ridge.stateless"
# A PyTorch export's `main` only wraps `main$async`, which holds the work.
ASYNC_SUFFIX = "$async"

ANY_PARALLELISM = size(UNBOUNDED)
NOTHING = size(0)

Kind: TypeAlias = Literal[
    "gemm",
    "conv",
    "attention",
    "reduction",
    "pool",
    "softmax",
    "elementwise",
    "transpose",
    "copy",
    "gather",
    "scatter",
    "reorder",
    "scan",
    "sort",
    "topk",
    "other",
]


@dataclass(frozen=True)
class Formulas:
    """A site's counts in terms of its function's symbols, which have names like `input0.dim1`.

    `parallelism` counts the results that can be computed independently.
    """

    flops: Size
    contraction_flops: Size
    bytes: Size
    parallelism: Size = ANY_PARALLELISM
    saved_bytes: Size = NOTHING

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.flops.symbols | self.bytes.symbols | self.parallelism.symbols


@dataclass(frozen=True, kw_only=True)
class DispatchCost:
    """One dispatch site.

    `sizes` is `given` where real input shapes fixed every size. `time_is` is `floor` for IREE's own
    code. `unit` is the key in `peak_tflops` of the ceiling that its arithmetic runs against.
    `saved_bytes` is the traffic that its kernel spares it and the sites merged into it.
    `formulas` is None where every size is static.
    """

    id: int
    name: str
    function: str
    kind: Kind
    flops: int
    contraction_flops: int
    bytes: int
    sizes: Certainty
    time_us: float
    bound: Bound
    kernel: str = IREE_KERNEL
    reason: str | None = None
    launches: tuple[str, ...] = ()
    merged_into: int | None = None
    saved_bytes: int = 0
    location: str | None = None
    time_is: Literal["floor", "prediction"] = "floor"
    unit: str = "f32"
    schedule: Settings | None = None
    chosen_by: str | None = None
    initializer: bool = False
    in_loop: bool = False
    in_branch: bool = False
    formulas: Formulas | None = None

    @property
    def time_is_lower_bound(self) -> bool:
        return self.time_is == "floor"

    def belongs_to(self, function: str) -> bool:
        return called_name(self.function) == called_name(function)


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """A copy or a fill of `bytes` that IREE adds to a call, beside its dispatches.

    `source` and `target` are the lifetimes of the memory, such as `external` or `transient`.
    `time_us` is a floor. `formula` gives the bytes, and is None where they are static.
    """

    kind: Literal["copy", "fill"]
    function: str
    source: str | None = None
    target: str
    bytes: int = 0
    sizes: Certainty = "static"
    time_us: float = 0.0
    location: str | None = None
    in_loop: bool = False
    in_branch: bool = False
    formula: Size | None = None

    def belongs_to(self, function: str) -> bool:
        return called_name(self.function) == called_name(function)


def called_name(function: str) -> str:
    """The name under which a caller knows it."""
    return function.removesuffix(ASYNC_SUFFIX)


@dataclass(frozen=True)
class ValueType:
    """An argument or result. A tensor has a `shape`, with None for each dynamic dimension, and
    `dtype` is its element type; for anything else `dtype` is the whole type as MLIR spells it."""

    dtype: str
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True)
class Signature:
    """A public function."""

    name: str
    inputs: tuple[ValueType, ...]
    results: tuple[ValueType, ...]


@dataclass(frozen=True)
class Parameter:
    """An external weight, and the type that the program reads it as."""

    scope: str
    key: str
    type: ValueType


@dataclass(frozen=True)
class EqualDims:
    """Two sizes of a function's inputs, such as `input1.dim0`, that it takes to be equal."""

    function: str
    left: str
    right: str


@dataclass(frozen=True, kw_only=True)
class CostReport:
    """`dispatches` are in program order. `default_for` is the bare architecture that the user
    named, where `target` is the product that stands for it. `shapes` are the
    `--ridge-shape` values. `transfers` is None where they are not known."""

    target: str
    default_for: str | None = None
    ceilings: Ceilings | None = None
    dynamic_size: int = 1024
    shapes: tuple[str, ...] = ()
    functions: tuple[Signature, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    ties: tuple[EqualDims, ...] = ()
    transfers: tuple[Transfer, ...] | None = None
    dispatches: tuple[DispatchCost, ...]

    def to_data(self) -> dict[str, Any]:
        return REPORT.to_data(self)

    def to_json(self) -> str:
        return REPORT.to_json(self)

    @staticmethod
    def from_json(text: str | bytes) -> "CostReport":
        return REPORT.parse(text, "the cost report")


REPORT = Format(CostReport)


@dataclass(frozen=True)
class Latency:
    """The time of a whole call, as its caller sees it, over `calls` calls."""

    median_us: float
    p10_us: float
    p90_us: float
    min_us: float
    calls: int


@dataclass(frozen=True)
class KernelTime:
    """All the launches of one kernel in one call, under the name that the profiler gave."""

    name: str
    launches: float
    time_us: float


@dataclass(frozen=True)
class Measurement:
    """`method` says how the kernels were timed or, where `kernels` is None, why they were not."""

    function: str
    device: str
    inputs: tuple[str, ...]
    latency: Latency
    method: str
    kernels: tuple[KernelTime, ...] | None
    notes: tuple[str, ...] = ()

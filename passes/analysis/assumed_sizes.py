"""The value that estimates use for each run-time size, under the user's options."""

from collections.abc import Sequence

from iree.compiler import ir

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import Signature, ValueType, called_name
from ridgeline.ir.arrays import spell_shape
from ridgeline.ir.dtypes import dtype
from ridgeline.ir.valuation import Valuation
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.signatures import read_signatures
from ridgeline.passes.options import Options
from ridgeline.report.sizing import caller_inputs, given_symbols


class AssumedSizes:
    """`--ridge-shape` applies to each public function that takes such inputs; there must be one."""

    def __init__(self, module: ir.Operation, options: Options) -> None:
        self._default = Valuation(options.dynamic_size)
        self._by_function: dict[str, Valuation] = {}
        if not options.shapes:
            return
        signatures = read_signatures(module)
        for signature in signatures:
            if (given := given_symbols(signature, options.shapes)) is not None:
                self._by_function[signature.name] = Valuation(options.dynamic_size, given)
        if not self._by_function:
            raise RidgelineError(
                f"--ridge-shape gives ({', '.join(options.shapes)}), which no function takes. "
                f"Give one for each input, in order: {_spell_signatures(signatures)}"
            )

    def of(self, site: Site) -> Valuation:
        """Pass the result to `Size.evaluate`."""
        valuation = self._by_function.get(site.function, self._default)
        valuation.check(site.dispatch.symbols, "--ridge-shape")
        return valuation


def _spell_signatures(signatures: Sequence[Signature]) -> str:
    def spell(value: ValueType) -> str:
        return value.dtype if value.shape is None else spell_shape(value.shape, dtype(value.dtype))

    def spell_function(signature: Signature) -> str:
        inputs = ", ".join(map(spell, caller_inputs(signature)))
        return f"{called_name(signature.name)}({inputs})"

    spelled = map(spell_function, signatures)
    return "; ".join(dict.fromkeys(spelled)) or "the module has no public function"

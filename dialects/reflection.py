"""A function's reflection data: the one place that reaches a .vmfb, and that its runtime reads."""

from collections.abc import Mapping

from iree.compiler import ir

_ATTRIBUTE = "iree.reflection"


def read(function: ir.Operation, key: str) -> str | None:
    entry = _entries(function).get(key)
    return None if entry is None else str(entry.value)


def write(function: ir.Operation, texts: Mapping[str, str]) -> None:
    """The entries under other keys stay."""
    with function.context:
        added = {key: ir.StringAttr.get(text) for key, text in texts.items()}
        function.attributes[_ATTRIBUTE] = ir.DictAttr.get(_entries(function) | added)


def _entries(function: ir.Operation) -> dict[str, ir.Attribute]:
    if _ATTRIBUTE not in function.attributes:
        return {}
    return {entry.name: entry.attr for entry in function.attributes[_ATTRIBUTE]}

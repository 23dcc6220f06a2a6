"""How a saved model names its aggregations. User code is named, and never stored or imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pcgraph.errors import InputError
from pcgraph.models.blueprint import per_layer
from pcgraph.nn.aggr import NAMED, user_code
from pcgraph.nn.aggr.dense import name_of
from pcgraph.nn.aggr.resolve import split


def map_each(aggr: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each single aggregation in `aggr`, however they are listed."""
    if (layers := per_layer(aggr)) is not None:
        return {str(layer): map_each(own, change) for layer, own in layers.items()}
    if isinstance(aggr, str) and len(names := split(aggr, "+")) > 1:
        aggr = names
    if isinstance(aggr, list | tuple):
        return [map_each(own, change) for own in aggr]
    return None if aggr is None else change(aggr)


def _reference(aggr: Any) -> str:
    if isinstance(aggr, str):
        return aggr
    names = (name for name, known in NAMED.items() if known is aggr)
    return next(names, f"{getattr(aggr, '__module__', None) or '?'}:{name_of(aggr)}")


def to_text(aggr: Any) -> Any:
    """`aggr` in strings, lists and dictionaries."""
    return map_each(aggr, _reference)


def label(aggr: Any) -> str:
    """`aggr` in a few words."""
    if (layers := per_layer(aggr)) is not None:
        return ",".join(f"{layer}={label(own)}" for layer, own in layers.items())
    if isinstance(aggr, list | tuple):
        return "+".join(map(label, aggr))
    return aggr if isinstance(aggr, str) else name_of(aggr)


def with_user_code(stored: Mapping[str, Any], given: Any, where: str) -> dict[str, Any]:
    """The `aggr` and `pool` of `stored`, with each piece of user code taken from `given`."""
    offered: dict[str, Any] = {}
    pieces = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for piece in pieces:
        map_each(piece, lambda code: offered.setdefault(_reference(code).rpartition(":")[2], code))

    def supplied(reference: Any) -> Any:
        if not user_code.is_reference(reference):
            return reference
        name = reference.rpartition(":")[2]
        if name not in offered:
            example = reference if ".py:" in reference else f"FILE.py:{name}"
            raise InputError(
                f"{where}: it needs your aggregation {name} (it was {reference}). Pass it again: "
                f"--aggr {example}, or aggr= in Python"
            )
        return offered[name]

    return {key: map_each(stored.get(key), supplied) for key in ("aggr", "pool")}

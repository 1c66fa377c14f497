"""A fit's graph for networkx. Importing this module imports that."""

import math

import networkx as nx

_LEVELS = ("level_0", "level_1")


class _NodeAttributes(dict[str, object]):
    """A node's attributes, which GraphML and GEXF can hold only as numbers and texts.

    The pair `levels` is therefore not among them, but can be looked up as if it were.
    """

    def __missing__(self, key: str) -> object:
        if key not in self:
            raise KeyError(key)
        return tuple(map(self.get, _LEVELS))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (
            key == "levels" and any(map(super().__contains__, _LEVELS))
        )

    def get(self, key: str, default: object = None) -> object:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self[key] if key in self else default  # noqa: SIM401


class Graph(nx.Graph):
    """A networkx graph of variables."""

    node_attr_dict_factory = _NodeAttributes  # pyright: ignore[reportAssignmentType]

    def add_variable(
        self, name: str, estimate: float, levels: tuple[str | None, str | None]
    ) -> None:
        """Add a variable's node, with those of its levels that are known."""
        known = {key: own for key, own in zip(_LEVELS, levels, strict=True) if own is not None}
        self.add_node(name, **({"estimate": estimate} if math.isfinite(estimate) else {}), **known)

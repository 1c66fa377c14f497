"""The layout of a network on a ring, where no name can cover another at any size."""

import unicodedata
from typing import NamedTuple

import numpy as np

from cifjax.notes.text import printable, shortened
from cifjax.results import roles
from cifjax.results.answers import Answers
from cifjax.results.drawing.model import related_together
from cifjax.results.drawing.style import BLUE, GREEN, GREY, NAME_LENGTH, ORANGE, PINK, RED

# Beyond these, only the strongest are drawn.
_MOST_NODES = 300
_MOST_EDGES = 800
# In pixels: a name's share of the ring, the least radius, and a letter's width.
_SPACING = 14
_LEAST_RADIUS = 170
_LETTER = 7.5
# The thinnest and the widest line. With more edges than the last, all get thinner.
_WIDTHS = (0.5, 5.0)
_FEW_EDGES = 100
_COMMUNITY_COLORS = (ORANGE, GREEN, PINK, "#56B4E9", "#000000", "#F0E442", BLUE, RED)


class Node(NamedTuple):
    """A variable's place, and its label's angle in degrees."""

    number: int
    name: str
    label: str
    x: float
    y: float
    angle: float
    color: str
    community: int


class Edge(NamedTuple):
    """A pair's two nodes, its curve as an SVG path, its estimate, and how to draw it."""

    first: Node
    second: Node
    path: str
    width: float
    weight: float
    kind: str


class Ring(NamedTuple):
    """What to draw within `reach` of the origin, and how much there is in all."""

    nodes: list[Node]
    edges: list[Edge]
    reach: float
    variables: int
    pairs: int


def ring_of(fit: Answers) -> Ring:
    """Return the network with each community together, and related variables side by side."""
    terms = fit.terms
    weights = roles.network_of(fit)
    labels = roles.communities(terms, weights, fit._seed)
    strength = roles.centralities(terms, weights)[0]
    shown = np.sort(np.argsort(-strength, kind="stable")[:_MOST_NODES])
    places = np.flatnonzero(weights)
    places = places[np.isin(terms.columns[places][:, [0, -1]], shown).all(axis=1)]
    ends = np.searchsorted(shown, terms.columns[places][:, [0, -1]])
    affinity = np.zeros((len(shown),) * 2)
    affinity[ends[:, 0], ends[:, 1]] = abs(weights[places])
    order = related_together(affinity + affinity.T)
    sizes = np.bincount(labels)
    # Variables that stand alone share one stretch of the ring.
    groups = np.where(sizes[labels] > 1, labels, len(sizes))[shown]
    order = order[np.argsort(groups[order], kind="stable")]
    gaps = np.cumsum(np.diff(groups[order], prepend=groups[order[-1]]) != 0)
    slots = len(order) + gaps[-1]
    radius = max(_LEAST_RADIUS, _SPACING * slots / (2 * np.pi))
    angles = 2 * np.pi * (np.arange(len(order)) + gaps) / slots - np.pi / 2
    short = shortened(fit.variables, NAME_LENGTH)
    nodes = {}
    for place, angle in zip(order.tolist(), angles.tolist(), strict=True):
        number = int(shown[place])
        name = fit.variables[number]
        community = int(labels[number])
        color = _COMMUNITY_COLORS[(community - 1) % len(_COMMUNITY_COLORS)]
        nodes[place] = Node(
            number=number,
            name=printable(name),
            label=short[name],
            x=round(radius * np.cos(angle), 1),
            y=round(radius * np.sin(angle), 1),
            angle=round(np.degrees(angle), 1),
            color=color if sizes[community] > 1 else GREY,
            community=community,
        )
    strongest = np.argsort(abs(weights[places]))[-_MOST_EDGES:]
    thinnest, widest = _WIDTHS
    widest *= min(1, np.sqrt(_FEW_EDGES / max(1, len(strongest))))
    edges = []
    for (i, j), weight in zip(ends[strongest].tolist(), weights[places[strongest]], strict=True):
        width = thinnest + widest * abs(weight) / affinity.max()
        path = _chord(nodes[i], nodes[j], radius)
        kind = "positive" if weight > 0 else "negative"
        kind = "unsigned" if any(terms.levels.of(shown[[i, j]]).nominal) else kind
        edges.append(Edge(nodes[i], nodes[j], path, round(width, 2), float(weight), kind))
    longest = max(_width_in_letters(node.label) for node in nodes.values())
    reach = round(radius + _SPACING + _LETTER * (longest + 1))
    return Ring(list(nodes.values()), edges, reach, terms.n, int(np.count_nonzero(weights)))


def _chord(first: Node, second: Node, radius: float) -> str:
    """Return a curve that bends inwards, the more so the further apart its ends are."""
    apart = np.hypot(first.x - second.x, first.y - second.y) / (2 * radius)
    pull = 0.45 * (1 - np.sqrt(apart))
    bend = f"{pull * (first.x + second.x):.1f} {pull * (first.y + second.y):.1f}"
    return f"M{first.x} {first.y}Q{bend} {second.x} {second.y}"


def _width_in_letters(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)

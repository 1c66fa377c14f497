"""Each variable's role in the network: how strongly it is tied, to whom, and how predictable."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from cifjax._kernel import OptionError
from cifjax.data import MISSING, Dataset
from cifjax.data.columns import position
from cifjax.estimators.refits import Refits, folds
from cifjax.exact import Status
from cifjax.inference.approximate import Approximate
from cifjax.lattice import Terms
from cifjax.lattice.space import Sets, Space, at_least, within_sets
from cifjax.models.boltzmann import fitted_model
from cifjax.models.restricted import Machine
from cifjax.models.summed import potential_of
from cifjax.notes import Note
from cifjax.notes.progress import progress
from cifjax.notes.text import shortened
from cifjax.objectives import Observations
from cifjax.results import rendering, tables
from cifjax.results.drawing.style import BLUE, NAME_LENGTH, ORANGE, axes, lettering
from cifjax.results.record import Record
from cifjax.results.result import Tabular
from cifjax.results.selection import Selection

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Each variable's community by its name, or `None` for those that are found.
Communities: TypeAlias = Mapping[str, object] | None

FOLDS = 5
CENTRALITIES = ("strength", "expected_influence")


class Predictions(NamedTuple):
    """How well each cell is predicted from the rest of its row, as a mean over a pattern's rows.

    It is `right` or not, by the model and by the base rate alone; `gained` is in nats.
    """

    right: Float[np.ndarray, "patterns n"]
    right_by_rate: Float[np.ndarray, "patterns n"]
    gained: Float[np.ndarray, "patterns n"]

    def columns(self, data: Dataset, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Return each variable's means over its observed cells, given each pattern's count."""
        weights = counts if data.weights is None else counts * data.weights
        observed = data.patterns != MISSING
        with np.errstate(invalid="ignore"):
            accuracy, base, gain = (
                weights @ (measure * observed) / (weights @ observed) for measure in self
            )
        return {
            "accuracy": accuracy,
            "base_accuracy": base,
            "accuracy_gain": accuracy - base,
            "information_gain": gain,
        }


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Roles(Tabular):
    """The table of `Fit.nodes`, to print or draw."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the strongest variables' strength, and the part of it that is a bridge."""
        table = self.table.nlargest(rendering.SCREEN_ROWS, "strength").iloc[::-1]
        ax = axes(ax, 7, 1.2 + 0.22 * len(table))
        places = np.arange(len(table))
        ax.barh(places, table["strength"], color=BLUE, label="within its community")
        ax.barh(places, table["bridge_strength"], color=ORANGE, label="to the others")
        labels = list(shortened(list(table.index), NAME_LENGTH).values())
        ax.set_yticks(places, labels, **lettering(labels))
        ax.set(title="Strength", xlabel="sum of |coupling| over the selected pairs")
        ax.legend(loc="lower right")
        return ax

    def _view(self) -> rendering.View:
        return [], columns_of(self.table)


def edge_weights(terms: Terms, estimate: np.ndarray, chosen: Selection, sets: Sets) -> np.ndarray:
    """Return the estimate of each pair in the network, and 0 for every other term.

    Those are the selected pairs, or all pairs for a method that cannot select. A table of
    couplings counts by its size.
    """
    estimate = tables.one_a_term(terms, estimate)
    shown = ~within_sets(terms, sets) if chosen.basis == "none" else chosen.selected
    return np.where(shown & (terms.sizes == 2) & np.isfinite(estimate), estimate, 0)


def network_of(fit: Record) -> np.ndarray:
    """Return the `edge_weights` of a fit."""
    return edge_weights(fit.terms, fit.estimate, fit._selection, fit._sets)


def centralities(terms: Terms, weights: np.ndarray) -> Float[np.ndarray, "2 n"]:
    """Return each variable's sum of |weight| over its pairs, and of weight over the signed."""
    ends = terms.columns[:, [0, -1]].T.ravel()
    both = np.tile([abs(weights), weights * ~tables.is_tabled(terms)], 2)
    return np.array([np.bincount(ends, values, terms.n) for values in both])


def communities(terms: Terms, weights: np.ndarray, seed: int) -> np.ndarray:
    """Return each variable's community by Louvain's method on |weight|, from 1 for the largest."""
    import networkx as nx

    graph = nx.empty_graph(terms.n)
    places = np.flatnonzero(weights).tolist()
    graph.add_weighted_edges_from((*terms[place], abs(weights[place])) for place in places)
    found = nx.community.louvain_communities(graph, seed=seed)
    labels = np.empty(terms.n, int)
    for number, members in enumerate(
        sorted(found, key=lambda members: (-len(members), min(members))), 1
    ):
        labels[list(members)] = number
    return labels


def kept_together(labels: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    """Return how often each variable's fellows by these `labels` are so by the `others`."""
    fellows = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
    together = np.zeros(len(labels))
    for other in others:
        together += (fellows & (other[:, None] == other)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return together / fellows.sum(axis=1) / len(others)


def columns_of(table: "pd.DataFrame") -> dict[str, list[str]]:
    """Return a table of roles as text, with any intervals."""
    columns = {"variable": list(shortened(list(table.index)).values())}
    for name in (*CENTRALITIES, "bridge_strength", "accuracy_gain", "information_gain"):
        cells = rendering.cells(table[name], ".2f")
        if f"{name}_low" in table:
            ends = (rendering.cells(table[f"{name}_{end}"], ".2f") for end in ("low", "high"))
            cells = list(map("{} ({} to {})".format, cells, *ends))
        columns[name.replace("_", " ")] = cells
    return columns | {"community": list(map(rendering.cell, table["community"]))}


def cross_validated(
    fit: Record, data: Dataset, refits: Refits, count: int, notes: list[str]
) -> Predictions:
    """Return each row's predictions by a fit to the other `count` − 1 parts of the data."""
    refits = refits._replace(estimator=refits.estimator.for_interactions())
    rng = np.random.default_rng(refits.seed)
    parts = folds(rng, refits.data, count, whole=not data.plan.within_clusters)
    if len(parts) < 2:
        raise ValueError("there are too few rows to predict some of them from the others.")
    total: np.ndarray = np.zeros((len(Predictions._fields), *data.patterns.shape))
    troubled = 0
    fitted = np.asarray(refits.data.counts) > 0
    for number, part in enumerate(progress("cross-validating", parts, unit="fold")):
        lane = refits.one(part, number, errors=False)
        if not np.isfinite(lane.theta).all():
            notes.append(Note("failed-folds"))
            return Predictions(*[np.full(data.patterns.shape, np.nan)] * len(total))
        troubled += int(lane.status != Status.CONVERGED)
        training = dataclasses.replace(refits.data, counts=part.counts)
        effects = fit._all_effects.values if lane.effects is None else np.nan_to_num(lane.effects)
        model = fit.model.with_theta(lane.theta)
        if lane.potential is not None:
            model = fitted_model(fit.terms, lane.theta, lane.potential)
        # Every part predicts the stray rows, to which none is fitted.
        held = np.where(fitted, 1 - part.counts / data.counts, 1 / len(parts))
        total += np.array(predicted(model, effects, data, training)) * held[:, None]
    if troubled:
        notes.append(Note("troubled-folds", hit=troubled, folds=len(parts)))
    # A part's commoner value tends to be the rarer one in the rest, which would flatter the gain.
    levels = fit.terms.levels
    chances = levels.chances(data.observations().rates(levels), data.effective_size)
    by_rate = _hits(np.broadcast_to(chances, (len(data.patterns), *chances.shape)), data)
    return Predictions(total[0], by_rate, total[2])


def table(
    fit: Record, data: Dataset, predictions: Predictions, seed: int, given: Communities = None
) -> "pd.DataFrame":
    """Return a row for each variable."""
    import pandas as pd

    weights = network_of(fit)
    columns = dict(zip(CENTRALITIES, centralities(fit.terms, weights), strict=True))
    columns |= predictions.columns(data, data.counts)
    columns |= bridges(fit, given, seed)
    return pd.DataFrame(columns, pd.Index(fit.variables, name="variable"))


def bridges(fit: Record, given: Communities, seed: int) -> dict[str, np.ndarray]:
    """Return each variable's community, and its strength to the others (Jones et al. 2021)."""
    weights = network_of(fit)
    labels = communities(fit.terms, weights, seed) if given is None else named(fit, given)
    first, second = labels[fit.terms.columns[:, [0, -1]].T]
    strength = centralities(fit.terms, weights * (first != second))[0]
    return {"bridge_strength": strength, "community": labels}


def named(fit: Record, given: Mapping[str, object]) -> np.ndarray:
    """Return the community that is given for each variable, or raise `ValueError`."""
    if not isinstance(given, Mapping):
        raise OptionError("communities", "must give each variable its community, by name.")
    labels = {position(fit.variables, name): label for name, label in given.items()}
    if lacking := [name for place, name in enumerate(fit.variables) if labels.get(place) is None]:
        raise ValueError(Note("lacking-communities", names=lacking))
    return np.fromiter((labels[place] for place in range(len(labels))), object)


def remarks(fit: Record, data: Dataset) -> list[Note]:
    """Return what to bear in mind about these roles."""
    holds = {
        "roles-of-all-pairs": fit._selection.basis == "none",
        "roles-without-limits": np.isnan(fit.estimate[fit.terms.sizes == 2]).any(),
        "roles-of-pairs": fit.terms.order > 2,
        "roles-with-covariates": fit.plan.conditional,
        "roles-with-gaps": data.incomplete.any(),
    }
    return [Note(kind) for kind, held in holds.items() if held]


def predicted(
    model: Machine, effects: np.ndarray, data: Dataset, usual: Observations
) -> Predictions:
    """Return the model's predictions, beside those by the base rates of the `usual` rows."""
    from scipy.special import log_softmax

    levels = model.terms.levels
    base = np.asarray(levels.chances(usual.rates(levels), usual.effective_size))
    rows = data.observations()
    gaps = rows.gaps
    # Filling a gap from the rest of its row would pass the answer on to the prediction.
    means = levels.on_scores(base[levels.owners, levels.ranks])
    scores = np.where(gaps[:, levels.score_owners], means, levels.scores(rows.rows))
    at = Approximate(model, effects=effects).at(rows)
    log_odds = at.log_odds()(scores, slice(None))
    others = (scores.sum(axis=1, keepdims=True) - scores).round()
    log_odds += Space(potential=potential_of(model)).log_odds(others)
    possible = (rows.rows == 1) | gaps
    space = Space(potential=at_least(data.n, data.plan.sum_at_least))
    log_odds += space.log_odds(possible.sum(axis=1, keepdims=True) - possible)
    by_model = log_softmax(levels.logits(log_odds), axis=2)
    by_rate = np.broadcast_to(base, by_model.shape)
    gained = np.where(gaps, 0, _at_cells(by_model, data) - np.log(_at_cells(by_rate, data)))
    return Predictions(_hits(by_model, data), _hits(by_rate, data), gained)


def _at_cells(by_level: Float[np.ndarray, "patterns n most"], data: Dataset) -> np.ndarray:
    cells = data.patterns * (data.patterns != MISSING)
    return np.take_along_axis(by_level, cells[:, :, None], axis=2)[:, :, 0]


def _hits(chances: Float[np.ndarray, "patterns n most"], data: Dataset) -> np.ndarray:
    """Return whether each cell has its likeliest level. Levels that tie share the credit."""
    best = chances == chances.max(axis=2, keepdims=True)
    return _at_cells(best, data) / best.sum(axis=2)

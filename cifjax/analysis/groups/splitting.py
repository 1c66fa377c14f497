"""From a table with a column of groups to the pooled rows, and each group's counts of them."""

import dataclasses
import re
from typing import NamedTuple, cast

import numpy as np

from cifjax import limits
from cifjax._kernel import TooLargeError
from cifjax.analysis import edges
from cifjax.data import MISSING, Dataset, labels
from cifjax.data.columns import matches, position
from cifjax.data.study import Study
from cifjax.lattice import Terms
from cifjax.notes import Note
from cifjax.notes.text import quoted
from cifjax.objectives import Observations

# A column with more numbers than this is likelier a quantity than a set of groups.
_USUAL_GROUPS = 12
_EARLIER = re.compile(r"\b(pre|before|baseline|start)", re.IGNORECASE)


class Groups(NamedTuple):
    """The pooled data, each pattern's `counts` in every group, and their column and labels.

    With `arms`, the groups are each arm's before and after, and the labels are the arms'.
    """

    pooled: Dataset
    counts: np.ndarray
    name: str
    labels: list[str]
    # The column of the two times, and their labels.
    times: tuple[str, str, str] | None = None

    @property
    def arms(self) -> int:
        """How many arms' changes are compared, or else 0."""
        return 0 if self.times is None else len(self.labels)

    @property
    def compared(self) -> np.ndarray:
        """The matrix from the groups' couplings to each label's: its own, or its change."""
        each = np.eye(len(self.labels))
        return np.kron(each, [-1, 1]) if self.arms else each


def split(whole: Dataset, by: str) -> Groups:
    """Return the groups that have rows. Two are a variable of `whole`, and more are its study's."""
    study = whole.study
    rows = whole.patterns
    coding = whole.coding
    if study is not None and study.group_labels:
        name, names, group = by, study.group_labels, study.groups
    else:
        place = position(whole.variables, by)
        name, names = whole.variables[place], whole.levels[place]
        group = np.where(rows[:, place] == MISSING, -1, rows[:, place].astype(int))
        rows = np.delete(rows, place, axis=1)
        coding = coding.of([i for i in range(whole.n) if i != place]) if whole.n > 1 else coding
    if rows.shape[1] < 2:
        raise ValueError("a comparison needs at least 2 variables beside the groups.")
    used = (group >= 0) & (rows != MISSING).any(axis=1)
    present = np.unique(group[used])
    if len(present) < 2:
        raise ValueError(f"column {quoted(name)} needs rows in two groups.")
    if len(present) > limits.GROUPS:
        raise TooLargeError(Note("many-groups", name=name, groups=len(present), most=limits.GROUPS))
    notes = whole.notes
    if not used.all():
        notes += (Note("ungrouped-rows", rows=whole.counts[~used].sum()),)
    study = study.only(used) if study is not None and study.plan.options else None
    weights = None if whole.weights is None else whole.weights[used]
    pooled = Dataset(
        coding, rows[used], whole.counts[used], notes, weights, study=study, edge=whole.edge
    )
    counts = pooled.counts * (group[used] == present[:, None])
    shown = [str(names[place]) for place in present]
    for label, held in zip(shown, counts, strict=True):
        if (
            study is not None
            and study.plan.cluster
            and not study.is_serial
            and not np.ptp(study.clusters[held > 0])
        ):
            raise ValueError(Note("group-in-one-cluster", label=label, name=study.plan.cluster))
    return Groups(pooled, counts, name, shown)


def crossed(parts: Groups, between: str) -> Groups:
    """Return the two groups within each arm, which has been read as a covariate of labels."""
    study = cast(Study, parts.pooled.study)
    covariates = study.plan.covariates
    places = matches([one.name for one in covariates], between)
    if not places or study.plan.short_series:
        raise ValueError(Note("between-in-series"))
    arm, span = study.plan.spans[places[0]]
    own = np.arange(span.start, span.stop)
    members = study.values[:, own] @ np.arange(1, len(own) + 1) == np.arange(len(own) + 1)[:, None]
    # Sorting would put "after" and "post" first.
    order = np.argsort([not _EARLIER.search(label) for label in parts.labels], kind="stable")
    counts = (members[:, None] * parts.counts[order]).reshape(-1, members.shape[1])
    if len(parts.labels) != 2 or not counts.any(axis=1).all():
        raise ValueError(Note("between-needs-two", name=parts.name))
    if len(counts) > limits.GROUPS:
        most = limits.GROUPS // 2
        raise TooLargeError(Note("many-groups", name=arm.name, groups=len(members), most=most))
    plan = study.plan._replace(covariates=tuple(one for one in covariates if one is not arm))
    study = dataclasses.replace(study, plan=plan, values=np.delete(study.values, own, axis=1))
    pooled = dataclasses.replace(parts.pooled, study=study if plan.options else None)
    before, after = (parts.labels[place] for place in order)
    return Groups(pooled, counts, arm.name, list(arm.levels or ()), (parts.name, before, after))


def pointers(whole: Dataset, by: str) -> list[Note]:
    """Return a note if the groups are so many numbers that they look like a quantity."""
    found = () if whole.study is None else whole.study.group_labels
    numeric = all(isinstance(labels.key(label), float) for label in found)
    many = numeric and len(found) > _USUAL_GROUPS
    return [Note("numeric-groups", name=by, groups=len(found))] if many else []


def observations_of(parts: Groups, terms: Terms, seed: int, notes: list[str]) -> list[Observations]:
    """Return each group as all the rows with its own counts, and with any edge of its own sums.

    One group's edge holds for each other that has next to no row below it, however few its rows.
    """
    rows = parts.pooled.to_fit()
    groups = [dataclasses.replace(rows, counts=counts * 1.0) for counts in parts.counts]
    if not edges.is_open(parts.pooled):
        return groups
    own = [group.only(group.frequencies > 0) for group in groups]
    found = [edges.edge_of(group, terms, seed) for group in own]
    if not any(found):
        return groups
    least = [
        edge or max(other for other in found if edges.keeps_to(group, other))
        for group, edge in zip(own, found, strict=True)
    ]
    notes.append(Note("selected-groups", least=list(map(str, least))))
    return [group.from_sum(edge) for group, edge in zip(groups, least, strict=True)]


def pairing_notes(groups: Groups) -> list[Note]:
    """Return a note on clusters that a group lacks, or raise `ValueError` if they are no pairs."""
    study = cast(Study, groups.pooled.study)
    people = np.unique(study.clusters, return_inverse=True)[1]
    rows = np.array([np.bincount(people, in_group) for in_group in groups.counts])
    if groups.arms:
        by_arm = rows.reshape(groups.arms, 2, -1)
        if by_arm.any(axis=1).sum(axis=0).max() > 1:
            raise ValueError(Note("changed-arm", name=study.plan.cluster))
        rows = by_arm.sum(axis=0)
    if rows.max() > 1:
        raise ValueError(Note("repeated-pair", name=study.plan.cluster))
    if rows.sum(axis=0).max() < 2:
        raise ValueError(Note("no-pairs", name=study.plan.cluster))
    unmatched = np.count_nonzero(rows.min(axis=0) == 0)
    return [Note("unmatched-pairs", people=unmatched)] if unmatched else []

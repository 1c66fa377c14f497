"""From a method and its options to the estimator that suits some data."""

import dataclasses
from collections.abc import Mapping
from typing import cast

from cifjax.data import Dataset
from cifjax.estimators.approximate.series import require_in_reach
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.families import OfFamily
from cifjax.estimators.hidden.estimator import RULES, Hidden
from cifjax.estimators.methods import METHODS, Method, as_estimator
from cifjax.estimators.options import options_of
from cifjax.estimators.trained import ByRule
from cifjax.inference.choice import with_completions
from cifjax.lattice import Terms
from cifjax.learning import Rule
from cifjax.models import Family
from cifjax.notes import Note
from cifjax.objectives import Observations


def estimator_for(method: Method, options: Mapping[str, object]) -> Estimator:
    """Return a method with these options, or raise `ValueError` if it takes no such ones."""
    if "model" in options and "model" not in getattr(method, "__dataclass_fields__", ()):
        rest = {name: value for name, value in options.items() if name != "model"}
        return OfFamily(cast(Family, options["model"]), estimator_for(method, rest))
    if "hidden" in options and "hidden" not in getattr(method, "__dataclass_fields__", ()):
        rule = RULES.get(method) if isinstance(method, str) else method
        if not isinstance(rule, Rule):
            facts = {"method": name_of(method), "methods": list(RULES)}
            raise ValueError(Note("method-without-hidden", **facts))
        estimator = Hidden(rule=rule)
    else:
        estimator = as_estimator(method)
    if foreign := sorted(options.keys() - options_of(type(estimator))):
        name = name_of(method) + " with hidden units" * isinstance(estimator, Hidden)
        raise ValueError(Note("foreign-options", method=name, options=foreign))
    return dataclasses.replace(estimator, **options) if options else estimator


def prepared(
    estimator: Estimator, user: str, terms: Terms, data: Dataset
) -> tuple[Estimator, Observations]:
    """Return the estimator that suits the data, and their numbers; or raise `ValueError`."""
    data.require_designs(user, estimator.designs, estimator._limitation)
    if not estimator.takes_levels:
        data.require_binary(user)
    if not estimator.takes_short_series:
        data.require_long_series(user)
    estimator, observations = suited(estimator, terms, data.to_fit())
    if estimator.missing_cells == "refused":
        data.require_complete(user, estimator._limitation)
    return estimator, observations


def suited(
    estimator: Estimator, terms: Terms, rows: Observations
) -> tuple[Estimator, Observations]:
    """Return the estimator that suits these rows, and the rows with any completions it needs."""
    if rows.in_short_series:
        require_in_reach(terms, rows)
        return estimator, rows
    estimator = estimator.suited_to(terms, rows)
    return estimator, with_completions(terms, rows) if estimator.missing_cells == "listed" else rows


def name_of(method: Method) -> str:
    """Return a method's name in the registry, or else that of its class."""
    if isinstance(method, str):
        return method
    if isinstance(method, OfFamily):
        return name_of(method.method)
    if isinstance(method, ByRule):
        return name_of(method.rule)
    registered = (name for name, kind in METHODS.items() if kind is type(method))
    return next(registered, type(method).__name__)

"""The methods by name. A name means the same class in `fit`, `bootstrap` and `sweep`."""

from typing import TypeAlias

from cifjax.estimators.auto import Auto
from cifjax.estimators.cif import CIF
from cifjax.estimators.contrastive import CD, ConfidentCD, PersistentCD
from cifjax.estimators.estimator import Estimator
from cifjax.estimators.ml import ML
from cifjax.estimators.pseudo import Pseudo
from cifjax.estimators.ridge import Ridge
from cifjax.estimators.trained import ByRule
from cifjax.estimators.wald import Wald
from cifjax.learning import Rule

METHODS: dict[str, type[Estimator]] = {
    "auto": Auto,
    "ml": ML,
    "ridge": Ridge,
    "cif": CIF,
    "wald": Wald,
    "pseudo": Pseudo,
    "cd": CD,
    "pcd": PersistentCD,
    "cd-cif": ConfidentCD,
}

Method: TypeAlias = str | Estimator | Rule


def as_estimator(method: Method) -> Estimator:
    """Return the estimator that a name or a rule stands for, or raise `ValueError`."""
    if isinstance(method, Estimator):
        return method
    if isinstance(method, Rule):
        return ByRule(rule=method)
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    raise ValueError(
        f"method must be one of {', '.join(METHODS)}, or an instance of Estimator or Rule such "
        f"as Minimize(loss), but is {method!r}."
    )

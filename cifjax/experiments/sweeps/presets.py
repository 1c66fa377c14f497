"""The settings that a sweep gives its estimators: the paper's or `fit`'s, and then the axes'."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cifjax.estimators import METHODS, Estimator
from cifjax.estimators.hidden.estimator import RULES, Hidden
from cifjax.estimators.options import options_of
from cifjax.estimators.trained import ByRule, Descent, Trained
from cifjax.experiments.sweeps.controls import CONTROLS
from cifjax.experiments.sweeps.spec import Spec
from cifjax.learning import Rule
from cifjax.learning.masks import PAPER_ALPHA
from cifjax.learning.penalized import WEAK_PENALTY

# Each optimiser's step size and length. The paper gives neither.
SCHEDULES = {"sgd": (0.3, 1000), "adam": (0.03, 1000), "natural": (0.1, 200)}

# Where the paper's preset departs from `fit`, beside training in the plain way. Its samples often
# have no maximum-likelihood estimate, and a weak penalty gives every run a finite one.
_PAPER: dict[str, dict[str, object]] = {
    "auto": {"engine": "exact"},
    "cif": {"penalty": WEAK_PENALTY},
    "wald": {"penalty": WEAK_PENALTY},
    "pseudo": {"penalty": WEAK_PENALTY, "plain": True},
    "independent": {"penalty": WEAK_PENALTY},
}


class Variant(NamedTuple):
    """An estimator at one value of each axis that shapes its program; `None` if it has no use.

    `axes` are those that it takes lane by lane.
    """

    estimator: Estimator
    axes: dict[str, tuple[float, ...]]
    optimizer: str | None = None
    steps: int | None = None
    sweeps: int | None = None
    hidden: int = 0


def variants(
    name: str, spec: Spec, own: Mapping[str, Estimator | Rule], optimizers: Mapping[str, Descent]
) -> Iterator[Variant]:
    """Yield a method's variants. Those with hidden units are `fit`'s, whatever the preset."""
    rule = own.get(name, RULES.get(name))
    if not spec.hidden or not isinstance(rule, Rule):
        yield from _pairwise(name, spec, own, optimizers)
        return
    for hidden in spec.hidden:
        if not hidden:
            yield from _pairwise(name, spec, own, optimizers)
            continue
        for steps in spec.steps or [None]:
            estimator = Hidden(rule=rule, hidden=hidden, steps=steps)
            yield Variant(estimator, {}, steps=steps, hidden=hidden)


def _pairwise(
    name: str, spec: Spec, own: Mapping[str, Estimator | Rule], optimizers: Mapping[str, Descent]
) -> Iterator[Variant]:
    """Yield those with none. A user's `own` estimator is taken as it is, and has just one."""
    method = own.get(name)
    if isinstance(method, Estimator):
        yield Variant(method, {})
        return
    paper = spec.preset == "paper"
    if method is None:
        estimator = (METHODS | CONTROLS)[name](**_PAPER.get(name, {}) if paper else {})
    else:
        estimator = ByRule(rule=method)
    share = {}
    if "ratio" in options_of(type(estimator)):
        share = (
            {"ratio": spec.ratio} if spec.ratio else {"alpha": spec.alpha or (float(PAPER_ALPHA),)}
        )
    if not isinstance(estimator, Trained):
        yield Variant(estimator, share)
        return
    for optimizer in spec.optimizer or [str(estimator.optimizer)]:
        descent = optimizers.get(optimizer, optimizer)
        trained = dataclasses.replace(estimator, optimizer=descent, plain=paper)
        if not trained.takes_steps:
            yield Variant(trained, share, optimizer)
            continue
        rate, length = SCHEDULES.get(optimizer, SCHEDULES["sgd"])
        rates = spec.learning_rate or ((rate,) if paper else ())
        axes = {"learning_rate": rates} | share if rates else share
        lengths = spec.steps or [length if paper else trained.length]
        for steps, sweeps in itertools.product(lengths, _sweeps(trained, spec)):
            settings = {"steps": steps} | ({"sweeps": sweeps} if sweeps else {})
            yield Variant(dataclasses.replace(trained, **settings), axes, optimizer, steps, sweeps)


def _sweeps(estimator: Estimator, spec: Spec) -> tuple[int | None, ...]:
    return spec.sweeps if "sweeps" in options_of(type(estimator)) else (None,)

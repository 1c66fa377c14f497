"""The settings that a sweep gives its estimators: the paper's or `fit`'s, and then the axes'."""

import dataclasses
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cifjax.estimators import METHODS, Estimator
from cifjax.estimators.cif import CIFOptions
from cifjax.estimators.hidden.estimator import RULES, Hidden
from cifjax.estimators.options import options_of
from cifjax.estimators.trained import ByRule, Descent, Trained
from cifjax.experiments.sweeps import fields
from cifjax.experiments.sweeps.controls import CONTROLS
from cifjax.experiments.sweeps.fields import Custom, Value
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
    """An estimator at one value of each axis that shapes its program.

    `axes` are those that it takes lane by lane, and `settings` the values of the others it uses.
    """

    estimator: Estimator
    axes: dict[str, tuple[float, ...]]
    settings: Mapping[str, Value] = types.MappingProxyType({})
    hidden: int = 0


def variants(
    name: str, spec: Spec, custom: Custom, optimizers: Mapping[str, Descent]
) -> Iterator[Variant]:
    """Yield a method's variants. Those with hidden units are `fit`'s, whatever the preset."""
    has_units = isinstance(custom.get(name, RULES.get(name)), Rule)
    for hidden in spec.hidden if has_units and spec.hidden else [0]:
        if hidden and name not in custom:
            yield from _with_units(RULES[name], hidden, spec)
            continue
        for method, settings in _settled(name, spec, custom):
            if isinstance(method, Rule) and hidden:
                found = _with_units(method, hidden, spec)
            elif isinstance(method, Rule):
                found = _pairwise(ByRule(rule=method), spec, optimizers)
            else:
                found = (
                    [Variant(method, {})] if name in custom else _pairwise(method, spec, optimizers)
                )
            yield from (
                variant._replace(settings={**variant.settings, **settings}) for variant in found
            )


def _settled(
    name: str, spec: Spec, custom: Custom
) -> Iterator[tuple[Estimator | Rule, fields.Settings]]:
    """Yield the method at each value of the axes that are its fields."""
    axes = dict(spec.own_axes)
    if name in custom:
        method = custom[name]
        taken = fields.OF_RULES if isinstance(method, Rule) else fields.OF_ESTIMATORS
        axes |= {key: getattr(spec, key) for key in spec.followed if key in taken}
    else:
        method = (METHODS | CONTROLS)[name](
            **_PAPER.get(name, {}) if spec.preset == "paper" else {}
        )
    for settings in fields.combinations(axes, fields.field_names(name, custom)):
        yield fields.with_fields(method, settings), settings


def _with_units(rule: Rule, hidden: int, spec: Spec) -> Iterator[Variant]:
    for steps in spec.steps or [None]:
        estimator = Hidden(rule=rule, hidden=hidden, steps=steps)
        yield Variant(estimator, {}, {"steps": steps} if steps else {}, hidden)


def _pairwise(
    estimator: Estimator, spec: Spec, optimizers: Mapping[str, Descent]
) -> Iterator[Variant]:
    """Yield the variants without hidden units, along the axes of CIF and of training."""
    paper = spec.preset == "paper"
    share = {}
    if isinstance(estimator, CIFOptions) and estimator.cutoff is not None:
        if spec.ratio or spec.alpha:
            raise ValueError("cutoff sets how much CIF keeps, so leave out ratio and alpha.")
    elif isinstance(estimator, CIFOptions):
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
            yield Variant(trained, share, {"optimizer": optimizer})
            continue
        rate, length = SCHEDULES.get(optimizer, SCHEDULES["sgd"])
        rates = spec.learning_rate or ((rate,) if paper else ())
        axes = {"learning_rate": rates} | share if rates else share
        lengths = spec.steps or [length if paper else trained.length]
        for steps, sweeps in itertools.product(lengths, _sweeps(trained, spec)):
            settings = {"steps": steps} | ({"sweeps": sweeps} if sweeps else {})
            settled = dataclasses.replace(trained, **settings)
            yield Variant(settled, axes, {"optimizer": optimizer, **settings})


def _sweeps(estimator: Estimator, spec: Spec) -> tuple[int | None, ...]:
    return spec.sweeps if "sweeps" in options_of(type(estimator)) else (None,)

"""The one training loop."""

import dataclasses
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from cifjax._kernel import ArrayLike, finite, require, to_jax, whole_number, without_derivative
from cifjax.lattice import Terms, as_states
from cifjax.lattice.layers import Structure
from cifjax.lattice.levels import Levels
from cifjax.learning.recipes import Recipe, as_recipes, from_recipes
from cifjax.learning.rules import Chart, Rule, descends_objective, is_sampled
from cifjax.learning.statistics import (
    Metric,
    exact_metric,
    mean_log_weight,
    moments_of,
    pulled_back,
    sampled_metric,
    tangent_terms,
)
from cifjax.models.family import Family, Natural
from cifjax.models.summed import WithSumTerms
from cifjax.objectives import Observations

Model = TypeVar("Model", bound=Family)

# The step size of the reproduction. The paper gives none.
_DEFAULT_OPTIMIZER = optax.sgd(0.3)
# The residual is a mean over one step in this many, at the end.
_TAIL = 10
_NO_DERIVATIVE = (
    "training that draws states or rows has no derivative in what those draws depend on: with one "
    "key they do not move, so autodiff would miss their part. Use MaximumLikelihood() with the "
    "exact metric, or differences of means over keys, or stop the gradient of train's inputs."
)


class Position(NamedTuple):
    """All that one step hands to the next.

    `taken` counts the steps of earlier calls. `held` is the θ from which a rule takes the hidden
    units' probabilities, if it holds those for several steps.
    """

    theta: Float[Array, " d"]
    optimizer_state: PyTree
    rule_state: PyTree
    taken: Int[Array, ""] | None = None
    held: Float[Array, " d"] | None = None


class Training(eqx.Module, Generic[Model]):
    """What `train` returns.

    `mask` says which terms were learned. `residual` is the rule's model moments minus the data's,
    averaged over the last tenth of the steps: near zero once training has settled. `trajectory`
    holds θ after each step, if it was recorded. `state` has what else is needed to go on: the
    optimiser's state, the rule's, and the number of steps `taken`. The optimiser and
    `batch_size` are kept too.
    """

    model: Model
    mask: Bool[Array, " d"]
    residual: Float[Array, " d"]
    trajectory: Float[Array, "steps d"] | None
    state: Position | None = None
    batch_size: int | None = eqx.field(static=True, default=None)
    optimizer: Recipe | None = eqx.field(static=True, default=None)

    @property
    def diverged(self) -> Bool[Array, ""]:
        """Whether θ ended as NaN or infinite, lane by lane."""
        theta = self.model.theta if self.state is None else self.state.theta
        return ~jnp.isfinite(theta).all(axis=-1)


def train(
    key: PRNGKeyArray,
    model: Model | Training[Model],
    data: ArrayLike,
    rule: Rule,
    steps: int = 1000,
    optimizer: optax.GradientTransformation | None = None,
    *,
    batch_size: int | None = None,
    counts: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    record: bool = False,
) -> Training[Model]:
    """Return `model` after `steps` updates by `rule` on `data[rows, n]`, as one compiled loop.

    Each step uses all rows, or `batch_size` observations drawn with replacement. `counts` says how
    often each row occurred. Terms that are false in the Boolean array `mask`, or in the rule's own,
    are zero throughout. Optimisers that need the loss itself, such as `optax.lbfgs`, work with
    exact maximum likelihood, the one rule that has a loss. `natural_gradient` works with any rule.
    Exact `IterativeProjection` makes its own steps, and leaves the optimiser unused.

    Given a `Training` in place of the model, it goes on from there, by default with its own
    optimiser, mask and `batch_size`. With the same key, data and rule, θ is then what one long call
    would give. The default optimiser is otherwise `optax.sgd(0.3)`. An optimiser that optax has
    made from the same settings compiles nothing again.

    A `Curved` model is trained in its own `vector`, which the mask, the residual and the trajectory
    are then over.

    Exact training can be differentiated. Where draws depend on what is varied, that is an error.
    """
    if not isinstance(rule, Rule):
        raise ValueError(f"rule must be a Rule, such as MaximumLikelihood(), but is {rule!r}.")
    steps = whole_number("steps", steps, least=0)
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, least=1)
    state = None
    if isinstance(model, Training):
        state = model.state
        mask = model.mask if mask is None else mask
        batch_size = batch_size or model.batch_size
        optimizer = _optimizer_of(model) if optimizer is None else optimizer
        model = model.model
    if isinstance(model, WithSumTerms):
        raise ValueError("no rule trains a potential on the sum. Use fit with sum_terms=True.")
    if not isinstance(model, Family):
        raise ValueError(
            f"expected a model or a Training, but got {type(model).__name__}. Of a fit, pass "
            ".model."
        )
    size = len(model.vector)
    mask = jnp.ones(size, bool) if mask is None else jnp.asarray(mask)
    if mask.shape != (size,) or mask.dtype != bool:
        raise ValueError(
            f"mask needs a Boolean for each of the {size} terms, but has shape "
            f"{mask.shape} and dtype {mask.dtype}."
        )
    batch = _as_batch(data, counts, model.structure.levels)
    optimizer = _DEFAULT_OPTIMIZER if optimizer is None else optimizer
    recipes = as_recipes(optimizer)
    result = _train(key, model, batch, rule, mask, recipes, steps, batch_size, record, state)
    recipe = Recipe(optimizer)
    return dataclasses.replace(
        result, batch_size=batch_size, optimizer=recipe if recipe.is_plain else None
    )


def _optimizer_of(training: Training) -> optax.GradientTransformation:
    if training.optimizer is None:
        raise ValueError("this Training could not keep its optimiser, so pass that again.")
    return cast(optax.GradientTransformation, training.optimizer.value)


def _as_batch(data: ArrayLike, counts: ArrayLike | None, levels: Levels) -> Observations:
    rows = as_states(data, levels)
    n = levels.n
    if rows.ndim != 2 or not len(rows):
        raise ValueError(f"data must have shape (rows, {n}) and a row, but has {rows.shape}.")
    if counts is not None:
        counts = finite("counts", counts)
        if counts.shape != (len(rows),):
            raise ValueError(f"counts must have shape ({len(rows)},), but has {counts.shape}.")
        usable = (counts >= 0) & (counts.sum() > 0)
        counts = jnp.asarray(require(usable, counts, "counts must be ≥ 0, and not all zero."))
    return Observations(jnp.asarray(rows, jnp.float32), counts)


@eqx.filter_jit
def _train(
    key: PRNGKeyArray,
    model: Model,
    data: Observations,
    rule: Rule,
    mask: Array,
    recipes: PyTree,
    steps: int,
    batch_size: int | None,
    record: bool,
    state: Position | None,
) -> Training[Model]:
    optimizer = from_recipes(recipes)
    terms = model.structure
    start = model.vector
    chart = None if isinstance(model, Natural) else lambda at: to_jax(model.with_vector(at).theta)
    key_init, key_steps = jax.random.split(key)
    if type(rule).mask is not Rule.mask:
        mask = mask & rule.mask(tangent_terms(model), data)
    # Rows are float32 for the sampler, but their moments are wanted in θ's precision.
    all_moments = data.astype(start.dtype).moments(terms) if isinstance(terms, Terms) else None
    # Bad traced input arrives as NaN, which a mask or a sampler's comparison would swallow.
    usable = jnp.stack([~jnp.isnan(leaf).any() for leaf in _floats((data, rule, start))]).all()
    start = jnp.where(usable, jnp.where(mask, start, 0), jnp.nan)
    first = Position(start, optimizer.init(start), rule.init(key_init, terms, data), jnp.int32(0))
    if state is not None:
        _require_same_kind(first, state)
        first = state._replace(theta=start)
    settings = (rule, mask, optimizer, steps, batch_size, record, chart)
    last, residual, trajectory = take_steps(key_steps, terms, first, data, all_moments, *settings)
    return Training(model.with_vector(last.theta), mask, residual, trajectory, last)


def _require_same_kind(fresh: Position, state: Position) -> None:
    def kind(position: Position) -> PyTree:
        leaves, structure = jax.tree.flatten((position.optimizer_state, position.rule_state))
        return structure, list(map(jnp.shape, leaves))

    if kind(fresh) != kind(state):
        raise ValueError(
            "a Training goes on only with the kind of optimiser and rule that made it. To start "
            "anew from its θ, pass its .model."
        )


def take_steps(
    key: PRNGKeyArray,
    terms: Structure,
    position: Position,
    data: Observations,
    all_moments: Float[Array, " d"] | None,
    rule: Rule,
    mask: Array,
    optimizer: optax.GradientTransformation,
    steps: int,
    batch_size: int | None = None,
    record: bool = False,
    chart: Chart | None = None,
) -> tuple[Position, Array, Array | None]:
    """Return the position after these steps, and `Training`'s residual and trajectory.

    With hidden units the data's moments depend on θ, so there are no `all_moments`.
    With a `chart`, positions are in its coordinates. The rule still sees the terms' own θ, and its
    gradient and the metric are pulled back.
    """
    natural = chart or (lambda theta: theta)
    # MultiSteps passes extra arguments on, though optax does not know it.
    if not isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.with_extra_args_support(optimizer)
    random = is_sampled(rule, key, terms, natural(position.theta), data, position.rule_state)
    if data.counts is not None and batch_size is not None:
        data = Observations(data.rows, without_derivative(jnp.asarray(data.counts), _NO_DERIVATIVE))
    tail = max(1, steps // _TAIL)

    def step(carry: PyTree, index: Int[Array, ""]) -> tuple[PyTree, PyTree]:
        (theta, optimizer_state, rule_state, taken, held), residual = carry
        number = index if taken is None else taken + index
        key_batch, key_rule = jax.random.split(jax.random.fold_in(key, number))
        batch = data if batch_size is None else data.resample(key_batch, batch_size)
        held = held if held is None else jnp.where(number % rule._holds == 0, theta, held)
        target = all_moments
        if target is None or batch_size is not None:
            target = moments_of(terms, natural(theta if held is None else held), batch)
        target = target.astype(theta.dtype)
        in_theta = _loss(rule, terms, batch, target)
        loss = None if in_theta is None else lambda theta: in_theta(natural(theta))
        if loss is not None and descends_objective(rule):
            slope = jax.grad(loss)(theta)
            next_state = rule_state
        else:
            seen = without_derivative(theta, _NO_DERIVATIVE) if random else theta
            moments, next_state = rule.model_moments(
                key_rule, terms, natural(seen), batch, rule_state
            )
            slope = moments.astype(theta.dtype) - target
            slope = slope if chart is None else jax.vjp(chart, theta)[1](slope)[0]
        gradient = jnp.where(mask, slope, 0)

        def sampled() -> Metric:
            # Fresh draws: the gradient's own would bias the step.
            seen = natural(without_derivative(theta, _NO_DERIVATIVE))
            draws = rule.draw(jax.random.fold_in(key_rule, 2), terms, seen, batch, rule_state)[0]
            return pulled(sampled_metric(terms, seen, draws))

        def pulled(metric: Metric) -> Metric:
            return metric if chart is None else pulled_back(metric, chart, theta)

        fishers = {"exact": lambda: pulled(exact_metric(terms, natural(theta))), "sampled": sampled}
        extras: dict[str, PyTree] = {"fishers": fishers, "learned": mask}
        if not isinstance(terms, Terms):
            extras["moments"] = target
        if loss is not None:
            # optax's line searches refuse any extra that this function does not name.
            def value_fn(
                theta: Array, fishers: object = None, learned: object = None, moments: object = None
            ) -> Array:
                return loss(jnp.where(mask, theta, 0))

            extras |= {"value": loss(theta), "grad": gradient, "value_fn": value_fn}
        update = rule._whole_step(terms, theta, target, mask, chart)
        if update is None:
            update, optimizer_state = optimizer.update(gradient, optimizer_state, theta, **extras)
        theta = theta + jnp.where(mask, jnp.asarray(update, theta.dtype), 0)
        residual = residual + jnp.where(index >= steps - tail, gradient / tail, 0)
        reached = Position(theta, optimizer_state, next_state, taken, held)
        return (reached, residual), theta if record else None

    held = position.theta if position.held is None else position.held
    start = position._replace(held=held if rule._holds > 1 else None)
    (last, residual), trajectory = jax.lax.scan(
        step, (start, jnp.zeros_like(held)), jnp.arange(steps)
    )
    # A caller that does not count its steps starts each call as if it were the first.
    if position.taken is None:
        return last._replace(held=None), residual, trajectory
    return last._replace(taken=position.taken + steps), residual, trajectory


def _loss(
    rule: Rule, terms: Structure, batch: Observations, target: Array
) -> Callable[[Array], Array] | None:
    """Return the rule's objective. With hidden units, its data's part is no longer linear in θ."""
    if isinstance(terms, Terms):
        return rule.objective(terms, target)
    if (of_model := rule.objective(terms, jnp.zeros_like(target))) is None:
        return None
    return lambda theta: of_model(theta) - mean_log_weight(terms, theta, batch)


def _floats(tree: PyTree) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if eqx.is_inexact_array(leaf)]

"""The one Gibbs sweep."""

import functools
import itertools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from cifjax._kernel import ArrayLike, matmul, on_cpu, to_jax, whole_number
from cifjax.lattice import Terms, as_states, pair_matrix
from cifjax.lattice.layers import Layers, Parts, Structure
from cifjax.lattice.level_terms import LevelTerms
from cifjax.lattice.own_terms import OwnTerms
from cifjax.lattice.predictor import Predictor
from cifjax.lattice.space import EVERY_STATE, Space
from cifjax.models import Family
from cifjax.models.forms import as_machine
from cifjax.models.restricted import Machine
from cifjax.models.summed import potential_of
from cifjax.sampling.exchange import exchanger
from cifjax.sampling.noise import Noise

Sweep: TypeAlias = Callable[..., Array]

# With more than a few blocks of this many sites, a sweep by blocks is the quicker.
_BLOCK = 20
_FEW_BLOCKS = 4
# On an accelerator each pass of a loop is a launch, so a block of so many sites is written out.
_WRITTEN_OUT = 16
# A site update takes as long as so many factors of high-order terms, or so many multiply-adds.
_FACTORS_AN_UPDATE = 20
_NEIGHBOURS_AN_UPDATE = 330


def gibbs(
    key: PRNGKeyArray, model: Machine | Family, x: ArrayLike, sweeps: int = 1
) -> Shaped[Array, "chains n"]:
    """Return the chains `x[chains, n]` after sequential Gibbs sweeps, in the dtype of `x`.

    A sweep redraws x_0, x_1, … in turn, each given the newest values of the others, and so
    leaves the model invariant; updating all at once would not. It costs n² a chain for pairwise
    terms, in float32. A machine's hidden layer is drawn first, and then its visible one, each
    as a whole unless there are pairs. Under tracing, bad input gives NaN, or for integers the
    dtype's maximum.
    """
    sweeps = whole_number("sweeps", sweeps, least=0)
    machine = as_machine(model)
    states = as_states(x, machine.terms.levels)
    if states.ndim != 2:
        raise ValueError(f"x must have shape (chains, {machine.n}), but has {states.shape}.")
    dtype = jax.dtypes.canonicalize_dtype(getattr(x, "dtype", np.float32))
    return _gibbs(key, machine, states, sweeps, dtype)


def run_chains(
    key: PRNGKeyArray,
    terms: Structure,
    theta: Array,
    x: Float[Array, "chains n"],
    sweeps: int,
    space: Space = EVERY_STATE,
) -> Float[Array, "chains n"]:
    """Return `x` after `sweeps` sweeps, in float32: `gibbs` without its checks, for inner loops."""
    sweep = sweeper(terms, theta, space)
    keys = jax.random.split(key, sweeps)
    chains = x.T.astype(jnp.float32)
    return jax.lax.scan(lambda chains, key: (sweep(key, chains), None), chains, keys)[0].T


def sweeper(terms: Structure, theta: Array, space: Space = EVERY_STATE) -> Sweep:
    """Return the function `sweep(key, chains, beta=None, offset=None)`, on chains `[n, chains]`.

    Chains lie on the last axis, so that each site's update is contiguous. With a `beta` for each
    chain and an `offset[n, chains]`, a site's log-odds become beta · log-odds + offset: that
    tempers a chain, and a huge offset holds a site where it is. For pairwise terms, each of the
    `space`'s one-hot sets is then redrawn as a whole. Its potential takes terms, and no layers.
    With more than two levels, the offset has a row for each indicator.
    """
    theta = jax.lax.stop_gradient(theta).astype(jnp.float32)
    if isinstance(terms, Predictor):
        return _beside_covariates(terms, theta)
    if isinstance(terms, Layers):
        return _layer_by_layer(terms.split(theta), space)
    if isinstance(terms, OwnTerms):
        walled = terms.to_fit(mains=terms.mains > 0)

        def difference(site: Array, x: Array) -> Array:
            off, on = (walled.energies(theta, x.at[site].set(bit).T) for bit in (0, 1))
            return space.added(on - off, x, site)

        return _site_by_site(difference)
    if isinstance(terms, LevelTerms):
        return _level_by_level(terms, theta)
    if terms.order > 2:
        by_terms = site_log_odds(terms, theta)

        def log_odds(site: Array, x: Array) -> Array:
            return space.added(by_terms(site, x), x, site)

        return _site_by_site(log_odds)
    weights, biases = map(to_jax, pair_matrix(terms, theta))
    return pair_sweeper(weights, biases, space)


def pair_sweeper(weights: Array, biases: Array, space: Space = EVERY_STATE) -> Sweep:
    """Return the same for the log-odds `weights @ x + biases`."""
    if on_cpu() and _blocks(len(biases))[0] == 1:
        by_sites = _site_by_site(
            lambda site, x: space.added(matmul(weights[site], x) + biases[site], x, site)
        )
    else:
        by_sites = _block_by_block(weights, biases, space)
    if space.one_hot is None:
        return by_sites
    by_sets = exchanger(weights, biases, space.one_hot, space.potential)

    def sweep(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        key_sites, key_sets = jax.random.split(key)
        return by_sets(key_sets, by_sites(key_sites, x, beta, offset), beta, offset)

    return sweep


def updates_a_sweep(terms: Structure) -> float:
    """Return about how many site updates of a small pairwise model take as long as one sweep."""
    if isinstance(terms, Layers):
        products = terms.n * (2 * terms.hidden + terms.pairs * terms.n)
        return max(terms.n + terms.hidden, products / _NEIGHBOURS_AN_UPDATE)
    if isinstance(terms, LevelTerms):
        return max(terms.levels.counts) * updates_a_sweep(terms.scored)
    if terms.order > 2:
        return max(terms.n, len(terms) * terms.order / _FACTORS_AN_UPDATE)
    return terms.n * max(1, terms.n / _NEIGHBOURS_AN_UPDATE)


def _turns_on(
    odds: Array,
    noise: Noise,
    beta: Array | None,
    offset: Array | None,
    sites: Array | int | slice,
) -> Array:
    """Return the new values of sites with these log-odds and this noise."""
    if beta is not None and offset is not None:
        odds = jnp.broadcast_to(beta, odds.shape) * odds + offset[sites]
    return (noise.uniform(odds.shape[-1]) * (1 + jnp.exp(-odds)) < 1).astype(jnp.float32)


def drawn_level(logits: Array, uniform: Array) -> Array:
    """Return a level for each uniform number, by `logits[level]`. One of −∞ is never drawn."""
    peak = functools.reduce(jnp.maximum, logits)
    totals = list(itertools.accumulate(jnp.exp(logit - peak) for logit in logits))
    point = (1 - uniform) * totals[-1]
    return sum(((total < point).astype(jnp.float32) for total in totals[:-1]), 0 * point)


def _level_by_level(terms: LevelTerms, theta: Array) -> Sweep:
    """Return the sweep that draws each variable among all of its levels."""
    levels = terms.levels
    couplings = terms.scored_theta(theta)
    # Each variable's scores, which are padded by repeating its first.
    starts = np.searchsorted(levels.score_owners, np.arange(levels.n))
    slots = np.arange(np.bincount(levels.score_owners).max())
    real = slots < np.bincount(levels.score_owners)[:, None]
    columns = starts[:, None] + slots * real
    values = levels.by_level(levels.score_table.T)[columns, np.arange(levels.n)[:, None]]
    values = jnp.asarray((values * real[:, :, None]).swapaxes(1, 2), jnp.float32)
    columns, possible = to_jax(columns), to_jax(levels.possible)
    biases = to_jax(levels.by_level(theta[: terms.mains]))
    if terms.order > 2:
        log_odds = site_log_odds(terms.scored, to_jax(couplings))

        def fields(own: Array, scores: Array) -> Array:
            return jax.vmap(log_odds, (0, None))(own, scores)
    else:
        weights = to_jax(pair_matrix(terms.scored, couplings)[0])

        def fields(own: Array, scores: Array) -> Array:
            return matmul(weights[own], scores)

    def sweep(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        noise = Noise.draw(key, len(x))
        added = None if offset is None else jnp.moveaxis(levels.by_level(offset.T), 0, -1)

        def update(site: Array, x: Array) -> Array:
            scores = to_jax(levels.scores(x.T)).T
            pushes = values[site][:, :, None] * fields(columns[site], scores)[None]
            logits = pushes.sum(axis=1) + biases[site][:, None]
            if beta is not None and added is not None:
                logits = jnp.broadcast_to(beta, logits.shape) * logits + added[site]
            logits = jnp.where(possible[site][:, None], logits, -np.inf)
            level = drawn_level(logits, noise.at(site).uniform(x.shape[1]))
            return jax.lax.dynamic_update_index_in_dim(x, level, site, 0)

        return jax.lax.fori_loop(0, len(x), update, x)

    return sweep


def _blocks(n: int) -> tuple[int, int]:
    """Return the number of blocks of sites, and their size."""
    if on_cpu():
        blocks = 1 if n <= _FEW_BLOCKS * _BLOCK else -(-n // _BLOCK)
    else:
        blocks = -(-n // _WRITTEN_OUT)
    return blocks, -(-n // blocks)


def _beside_covariates(predictor: Predictor, parameters: Array) -> Sweep:
    """Return the sweep of chains that are followed by their covariates, which stay as they are."""
    theta, effects = predictor.split(parameters)
    inner = sweeper(predictor.terms, theta)

    def sweep(key: PRNGKeyArray, chains: Array) -> Array:
        x, covariates = jnp.split(chains, [predictor.terms.n])
        return jnp.vstack(
            [inner(key, x, jnp.ones_like(x[0]), matmul(effects, covariates)), covariates]
        )

    return sweep


def _layer_by_layer(parts: Parts, space: Space) -> Sweep:
    """Return the sweep that draws the hidden layer and then the visible one, which it keeps."""
    weights, visible, hidden = map(to_jax, parts[:3])
    by_sites = None if parts.pairs is None else pair_sweeper(to_jax(parts.pairs), visible, space)

    def sweep(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        key_hidden, key_visible = jax.random.split(key)
        beta = jnp.ones(x.shape[1], jnp.float32) if beta is None else beta
        units = _drawn(key_hidden, beta[None, :] * (matmul(weights.T, x) + hidden[:, None]))
        fields = beta[None, :] * matmul(weights, units) + (0 if offset is None else offset)
        if by_sites is not None:
            return by_sites(key_visible, x, beta, fields)
        return _drawn(key_visible, fields + jnp.outer(visible, beta))

    return sweep


def _drawn(key: PRNGKeyArray, odds: Float[Array, "units chains"]) -> Array:
    return _turns_on(odds, Noise.draw(key, len(odds)), None, None, 0)


def _visit(
    log_odds: Callable[..., Array], x: Array, noise: Noise, beta: Array | None, offset: Array | None
) -> Array:
    def update(site: Array, x: Array) -> Array:
        on = _turns_on(log_odds(site, x), noise.at(site), beta, offset, site)
        return jax.lax.dynamic_update_index_in_dim(x, on, site, 0)

    return jax.lax.fori_loop(0, len(x), update, x)


def _written_out(
    weights: Array,
    fields: Array,
    added: Callable[[Array, Array, int], Array],
    x: Array,
    noise: Noise,
    beta: Array | None,
    offset: Array | None,
) -> Array:
    """Return `_visit`'s chains by elementwise operations, which the compiler is free to fuse."""
    odds = list(matmul(jnp.triu(weights, 1), x) + fields)
    y = list(x)
    for site in range(len(y)):
        own = added(odds[site], jnp.stack(y), site)
        y[site] = _turns_on(own, noise.at(site), beta, offset, site)
        for later in range(site + 1, len(y)):
            odds[later] += weights[later, site] * y[site]
    return jnp.stack(y)


def _site_by_site(log_odds: Callable[[Array, Array], Array]) -> Sweep:
    return lambda key, x, beta=None, offset=None: _visit(
        log_odds, x, Noise.draw(key, len(x)), beta, offset
    )


def _block_by_block(weights: Array, biases: Array, space: Space) -> Sweep:
    n = len(biases)
    # What a block of sites feels from outside it is one matrix product.
    blocks, size = _blocks(n)
    padding = (0, blocks * size - n)
    weights, biases = (jnp.pad(part, padding) for part in (weights, biases))
    indices = np.arange(blocks)
    weights = weights.reshape(blocks, size, blocks, size)
    biases = biases.reshape(blocks, size, 1)
    # The sites that only pad do not count in the sum.
    real = jnp.asarray(np.arange(blocks * size).reshape(biases.shape) < n, jnp.float32)
    inside = weights[indices, :, indices]
    outside = weights.at[indices, :, indices].set(0).reshape(blocks, size, -1)

    def sweep(
        key: PRNGKeyArray, x: Array, beta: Array | None = None, offset: Array | None = None
    ) -> Array:
        def cut(values: Array) -> Array:
            return jnp.pad(values, (padding, (0, 0))).reshape(blocks, size, -1)

        noise = Noise(*(words.reshape(blocks, size) for words in Noise.draw(key, blocks * size)))
        offsets = None if offset is None else cut(offset)

        def update(k: Array, x: Array) -> Array:
            fields = matmul(outside[k], x.reshape(blocks * size, -1)) + biases[k]
            within = inside[k]
            offset_k = None if offsets is None else offsets[k]
            elsewhere = (x * real).sum(axis=(0, 1)) - (x[k] * real[k]).sum(axis=0)
            given = (x[k], noise.at(k), beta, offset_k)

            def added(odds: Array, y: Array, i: Array | int) -> Array:
                return space.added(odds, y * real[k], i, elsewhere)

            if on_cpu():
                moved = _visit(lambda i, y: added(matmul(within[i], y) + fields[i], y, i), *given)
            else:
                moved = _written_out(within, fields, added, *given)
            return jax.lax.dynamic_update_index_in_dim(x, moved, k, 0)

        return jax.lax.fori_loop(0, blocks, update, cut(x)).reshape(blocks * size, -1)[:n]

    return sweep


@functools.partial(jax.jit, static_argnums=(3, 4))
def _gibbs(key: PRNGKeyArray, model: Machine, x: Array, sweeps: int, dtype: np.dtype) -> Array:
    theta = jnp.asarray(model.theta)
    space = Space(potential=potential_of(model))
    moved = run_chains(key, model.terms, theta, x, sweeps, space).astype(dtype)
    valid = jnp.isfinite(theta).all() & jnp.isfinite(x).all()
    marker = np.iinfo(dtype).max if jnp.issubdtype(dtype, jnp.integer) else np.nan
    return jnp.where(valid, moved, np.array(marker, dtype))


def site_log_odds(terms: Terms, theta: Array) -> Callable[[Array, Array], Array]:
    """Return the function from a site and chains `[n, chains]` to that site's log-odds."""
    # Row i lists the terms that hold variable i, padded with an extra term whose θ is 0.
    members = [np.flatnonzero((terms.columns == site).any(axis=1)) for site in range(terms.n)]
    table = np.full((terms.n, max(map(len, members))), len(terms))
    for row, positions in zip(table, members, strict=True):
        row[: len(positions)] = positions
    coefficients = jnp.pad(theta, (0, 1))[table]
    # A short term is padded with the site itself, which is set to 1: a rank must not be squared.
    real = np.arange(terms.order) < np.pad(terms.sizes, (0, 1))[table, None]
    sites = np.arange(terms.n, dtype=np.int32)[:, None, None]
    columns = jnp.asarray(np.where(real, np.pad(terms.columns, ((0, 1), (0, 0)))[table], sites))

    def log_odds(site: Array, chains: Array) -> Array:
        return matmul(coefficients[site], chains.at[site].set(1)[columns[site]].prod(axis=1))

    return log_odds

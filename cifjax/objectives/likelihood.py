"""The one likelihood: log p(row) = log_sum(states that agree with it) − log_sum(possible states).

Each row has its own θ. The sum over a complete row is linear in the parameters, so all of those
come down to their moments.
"""

import dataclasses
from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cifjax._kernel import AnyArray, Condition, Scalar, is_concrete, matmul, namespace, to_jax
from cifjax.exact.sketch import fisher_sketch, sketch_pays
from cifjax.lattice import Terms
from cifjax.lattice.predictor import UNMODERATED, Moderation, Predictor
from cifjax.lattice.space import Space
from cifjax.lattice.states import products
from cifjax.objectives.completions import Completions
from cifjax.objectives.curvature import made_positive
from cifjax.objectives.gaps import distinct
from cifjax.objectives.objective import Objective
from cifjax.objectives.observations import Observations, blocks_of, term_sums
from cifjax.objectives.sums import (
    Partition,
    Separate,
    Sums,
    Tilted,
    evaluated,
    goes_by_table,
    matrix_route,
    padded,
)


class Likelihood(Objective):
    """The mean −log p of a sample's observed cells, given its covariates and its possible states.

    `eta` is the known part of the sample's moments. The `possible` sums have their `weights`, and
    those `agreeing` with incomplete rows their `shares`. It holds no row, so samples of all sizes
    share a compiled program. Sum terms have a standard normal prior, which weighs `one_row`.
    """

    eta: Float[AnyArray, " parameters"]
    possible: Sums = eqx.field(default_factory=Partition)
    weights: Scalar = 1.0
    agreeing: tuple[Sums, ...] = ()
    shares: tuple[Float[AnyArray, " sums"], ...] = ()
    one_row: Scalar | None = None
    moderation: Moderation = eqx.field(static=True, default=UNMODERATED)

    @classmethod
    def of(cls, terms: Terms, data: Observations) -> "Likelihood":
        """Return the likelihood of `data`, which must hold the completions of any gaps."""
        eta = dataclasses.replace(data, observed=None).moments(terms)
        possible = Partition(route=matrix_route(terms))
        predictor = data.predictor(terms)
        weights = 1.0
        space = data.space_for(terms)
        one_row = None if space.basis is None else np.float64(1 / data.effective_size)
        if data.conditional:
            firsts, strata = distinct(data.covariates)
            possible = _of_all_states(predictor, padded(data.covariates[firsts]), space)
            weights = np.bincount(strata, data.shares, len(possible.covariates))
            eta = np.append(eta, predictor.totals(data.rows, data.covariates, data.shares))
            eta = np.append(eta, (data.shares * ~data.incomplete) @ space.features(data.rows))
        if data.observed is None:
            return cls(terms, eta, possible, weights, one_row=one_row, moderation=data.moderation)
        if (gaps := data.completions) is None:
            raise ValueError("the likelihood of incomplete rows needs their completions.")
        shares = gaps.by_pattern(data.shares)
        # Each piece's sum holds its pattern's energy, which its row has counted already.
        twice = term_sums(Observations(gaps.states), terms, shares)
        if data.conditional:
            twice = np.append(twice, predictor.totals(gaps.states, gaps.covariates, shares))
            twice = np.pad(twice, (0, len(eta) - len(twice)))
        parts = tuple(shares[part] for _, part in gaps.parts())
        agreeing = tuple(sums.within(space) for sums in gaps.sums)
        return cls(terms, eta - twice, possible, weights, agreeing, parts, one_row, data.moderation)

    def within(self, space: Space) -> "Likelihood":
        """Return the likelihood under another potential."""
        agreeing = tuple(sums.within(space) for sums in self.agreeing)
        return dataclasses.replace(self, possible=self.possible.within(space), agreeing=agreeing)

    @property
    def predictor(self) -> Predictor:
        plain = Predictor(self.terms, self.possible.covariates.shape[1], 0, self.moderation)
        return dataclasses.replace(plain, m=self.eta.shape[-1] - len(plain))

    def __call__(self, theta: Array) -> Array:
        loss = (self.possible.log_sums(self.predictor, theta) * self.weights).sum()
        for sums, shares in zip(self.agreeing, self.shares, strict=True):
            loss -= matmul(shares, sums.log_sums(self.predictor, theta))
        if self.one_row is not None:
            loss += self.one_row * jnp.square(self.predictor.sum_terms(theta)).sum() / 2
        return loss - matmul(theta, self.eta)

    @property
    def floor(self) -> float:
        return 0

    @property
    def convex(self) -> bool:
        return not self.agreeing

    @property
    def dear(self) -> bool:
        return self.possible.is_dear(self.predictor)

    @property
    def sketches(self) -> bool:
        return isinstance(self.possible, Partition) and sketch_pays(self.terms, self.possible.route)

    def sketch(self, theta: Array) -> Array:
        route = self.possible.route if isinstance(self.possible, Partition) else "auto"
        return self._positive(fisher_sketch(self.terms, theta, route), theta)

    def information(self, theta: Array) -> Array:
        """Return the Hessian, which is the observed information of one row."""
        return self._complete(theta) - self._lost(theta)

    def curvature(self, theta: Array) -> Array:
        """Return `information`, with just enough of the lost part put back to leave it positive.

        Away from its minimum the loss need not be convex. With all of it, the step is EM's.
        """
        return self._positive(self._complete(theta), theta)

    def scores(self, theta: Array, data: Observations) -> Iterator[AnyArray]:
        terms = self.terms
        library = namespace(data) if is_concrete(theta) else jnp

        def means(sums: Sums) -> AnyArray:
            return library.asarray(evaluated(sums.means, self.predictor, theta))

        expected = means(self.possible)
        strata = distinct(data.covariates)[1] if data.conditional else np.zeros(len(data.rows), int)
        added = expected
        space = data.space_for(terms)

        def features(rows: AnyArray, whole: Condition) -> AnyArray:
            if space.basis is None:
                return products(terms, rows)
            return np.hstack([products(terms, rows), space.features(rows) * whole])

        if (gaps := data.completions) is not None:
            of_gaps = [means(sums.within(space)) for sums in gaps.sums]
            added = library.concatenate(of_gaps) - features(gaps.states, False)
        complete = ~data.incomplete[:, None]
        for part in blocks_of(data, len(theta)):
            scores = expected[strata[part]] - features(data.rows[part], complete[part])
            if gaps is not None:
                scores -= gaps.by_row(added, part)
            yield self.predictor.gradients(scores, data.covariates[part])

    def _complete(self, theta: Array) -> Array:
        """Return the information that complete rows would have."""
        predictor = self.predictor
        information = self.possible.covariance(predictor, theta, self.weights)
        if self.one_row is None:
            return information
        return information + self.one_row * jnp.diag(predictor.is_sum_term * 1.0)

    def _positive(self, complete: Array, theta: Array) -> Array:
        if not self.agreeing:
            return complete
        lost = self._lost(theta)
        return made_positive(complete - lost, lost)

    def _lost(self, theta: Array) -> Array:
        """Return the missing cells' information, their conditional covariance (Louis 1982)."""
        pairs = zip(self.agreeing, self.shares, strict=True)
        parts = (sums.covariance(self.predictor, theta, to_jax(shares)) for sums, shares in pairs)
        return sum(parts, jnp.zeros((), theta.dtype))


def _of_all_states(predictor: Predictor, covariates: np.ndarray, space: Space) -> Sums:
    """Return a sum at each of these covariates, by the way that suits the parameters."""
    if goes_by_table(predictor, space.potential):
        return Tilted(covariates, None, space)
    if space.potential is None:
        return Separate(covariates, None)
    blank = np.zeros((len(covariates), predictor.terms.n), bool)
    return Completions.of(predictor, covariates, blank, ~blank, space)

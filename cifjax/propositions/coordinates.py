"""Checks of the coordinates and their metrics (Zhao et al. 2014, §2, and Proposition 4)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cifjax._kernel import matmul
from cifjax._linalg import inverse
from cifjax.geometry import fisher, fisher_diagonal
from cifjax.lattice import term_count
from cifjax.models import Distribution
from cifjax.propositions import definitions as define
from cifjax.propositions.check import Check, against, excess, matrix_difference

_point = Distribution.from_probs


def _orders(probs: Array) -> range:
    return range(1, define.variables(probs))


def _gradients(probs: Array) -> tuple[Array, Array]:
    return jax.grad(define.phi)(define.eta(probs)), jax.grad(define.psi)(define.theta(probs))


def _legendre(probs: Array) -> tuple[Array, Array, Array]:
    p = _point(probs)
    return p.psi(), p.phi(), matmul(p.theta, p.eta())


def _potentials(probs: Array) -> tuple[Array, Array, Array]:
    psi = define.psi(define.theta(probs))
    phi = define.phi(define.eta(probs))
    return psi, phi, psi + phi


def _in_eta(probs: Array) -> Array:
    return fisher(_point(probs), "eta")


def _product(metric: Array, probs: Array) -> tuple[Array, Array]:
    """Return G_θ G_η and I, each entry over the size of the terms that it sums."""
    hessian = define.fisher_theta(probs)
    scale = matmul(jnp.abs(hessian), jnp.abs(metric))
    return matmul(hessian, metric) / scale, jnp.eye(len(metric)) / scale


def _in_mixed(probs: Array) -> Array:
    return jnp.stack([fisher(_point(probs), "mixed", order=order) for order in _orders(probs)])


def _mixed_metrics(probs: Array) -> Array:
    return jnp.stack([define.fisher_mixed(probs, order) for order in _orders(probs)])


def _bounded_diagonals(bounds: tuple[Array, Array], probs: Array) -> tuple[Array, Array]:
    least_a, most_b = bounds
    left = []
    right = []
    for order in _orders(probs):
        diagonal = jnp.square(define.scores(probs, order)).sum(axis=0)
        low = term_count(define.variables(probs), order)
        left += [least_a, diagonal[low:].max()]
        right += [diagonal[:low].min(), most_b]
    return jnp.stack(left), jnp.stack(right)


def _inverse_diagonal(bound: Array, probs: Array) -> tuple[Array, Array]:
    diagonal = inverse(define.fisher_theta(probs)).diagonal()
    return jnp.stack([jnp.ones_like(bound), bound]), jnp.stack([bound, diagonal])


def _three_forms(probs: Array) -> Array:
    def log_probs(rest: Array) -> Array:
        return jnp.log(jnp.append(1 - rest.sum(), rest))

    scores = jax.jacfwd(log_probs)(probs[1:])
    covariance = matmul(scores.T * probs[None, :], scores)
    curvature = jax.hessian(lambda rest: -matmul(probs, log_probs(rest)))(probs[1:])
    # KL is differentiated in its first argument. In its second, this would be the line above.
    divergence = jax.hessian(lambda rest: define.kl(jnp.exp(log_probs(rest)), jnp.log(probs)))
    return jnp.stack([covariance, curvature, divergence(probs[1:])])


CHECKS = (
    Check(
        "equation-3",
        "θ = ∇φ(η) and η = ∇ψ(θ)",
        lambda probs: (_point(probs).theta, _point(probs).eta()),
        against(_gradients),
        tolerance=1e-7,
    ),
    Check("equation-4", "ψ(θ) + φ(η) = θ·η", _legendre, against(_potentials)),
    Check(
        "proposition-1",
        "∇²ψ has the entries η_{I∪J} − η_I η_J",
        lambda probs: fisher(_point(probs), "theta"),
        against(define.fisher_theta),
        error=matrix_difference,
    ),
    Check(
        "proposition-2",
        "∇²φ has the entries Σ_{K ⊆ I∩J} (−1)^{|I−K| + |J−K|} / p_K",
        _in_eta,
        against(define.fisher_eta),
        error=matrix_difference,
        tolerance=1e-7,
    ),
    Check("dual-metrics", "G_θ G_η = I", _in_eta, _product),
    Check(
        "proposition-3",
        "in l-mixed coordinates, for every l, the metric is blocks A and B, and zero outside them",
        _in_mixed,
        against(_mixed_metrics),
        error=matrix_difference,
        tolerance=1e-8,
    ),
    Check(
        "proposition-4",
        "for every l, A's diagonal is at least 4 and B's is at most 1/4",
        lambda probs: (4.0, 0.25),
        _bounded_diagonals,
        error=excess,
        note="The paper's bounds are 1 and 1. These sharper ones follow from η(1 − η) ≤ 1/4.",
    ),
    Check(
        "lemma-6",
        "(H⁻¹)_ii ≥ 1 / H_ii ≥ 1, for the positive definite H = ∇²ψ",
        lambda probs: 1 / fisher_diagonal(_point(probs), "theta"),
        _inverse_diagonal,
        error=excess,
    ),
    Check(
        "fisher-forms",
        "score covariance = expected Hessian = Hessian of KL, which in p is δ_IJ / p_I + 1 / p_∅",
        lambda probs: jnp.stack([fisher(_point(probs), "p")] * 3),
        against(_three_forms),
        error=matrix_difference,
        tolerance=1e-7,
    ),
)

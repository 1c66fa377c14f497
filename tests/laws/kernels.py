"""Every public kernel as a function of one vector, with an ordinary point and special ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cifjax as cj
from cifjax import coding, exact, geometry, lattice, learning, sampling
from tests import oracle
from tests.levels.brute import Family, terms_of

KEY = jax.random.key(0)
PAIRS = cj.Terms.up_to(3)
STATES = oracle.states(3)
ROWS = STATES[[0, 0, 1, 2, 3, 3, 4, 5, 6, 7, 7]]
BITS = [0, 1, 1, 0, 1, 0, 0, 1, 1, 1]
RANDOM = np.random.default_rng(0).normal(size=16)
STEPS = np.random.default_rng(1).normal(size=(2, 7))
COINS = [[0.3, -0.8, 0.4], [0, 0, 0], [0.5, 1, 1]]
LEVELS = terms_of(Family("o3 n3 b2"))
OF_LEVELS = [RANDOM[:10] / 2, np.zeros(10)]
KEEP = np.arange(7) < 6


class Kernel(NamedTuple):
    """At a `rough` point a derivative may be NaN. At the others it must be given."""

    function: object
    points: list
    rough: tuple = ()


def of_theta(function):
    """At the uniform model every probability ties, and a zero weight is easily mishandled."""
    return Kernel(function, [RANDOM[:6], np.zeros(6), [1, -1, 3, 0, 0, 0]])


def of_model(function):
    return of_theta(lambda theta: function(cj.LogLinear(PAIRS, theta)))


def of_levels(route):
    kernels = (exact.log_partition, exact.moments, exact.fisher_matrix)
    return Kernel(
        lambda theta: [kernel(LEVELS, theta, route=route) for kernel in kernels], OF_LEVELS
    )


def of_logits(function):
    return Kernel(function, [RANDOM[:8], np.zeros(8)])


def of_table(function):
    return of_logits(lambda logits: function(table(logits)))


def of_face(function):
    """Tables in which one state stays impossible."""
    return of_logits(lambda logits: function(table(logits.at[5].set(-jnp.inf))))


def of_two(function, *, kink=False):
    def of_both(logits):
        return function(table(logits[:8]), table(logits[8:]))

    met = [np.tile(RANDOM[:8], 2), np.zeros(16)]
    near = met[0] + 0.05 * RANDOM
    return Kernel(of_both, [RANDOM, near], met) if kink else Kernel(of_both, [RANDOM, near, *met])


def of_eta(function):
    moments = [oracle.features(ROWS, PAIRS).mean(axis=0), 0.5**PAIRS.sizes]
    return Kernel(function, moments)


def of_number(function, *values):
    return Kernel(lambda x: function(x[0]), [[value] for value in values])


def of_surface(function):
    """A point of a curved family, and α."""

    def chart(x):
        return jax.nn.softmax(jnp.stack([x[0], x[1], x[0] * x[1], -jnp.sin(x[0])]))

    return Kernel(lambda x: function(x, chart=chart), [RANDOM[:3], np.zeros(3)])


def of_coin(function):
    """A coin, and a vector with α. Every operation on a path is compiled many times over."""
    return Kernel(lambda x: function(cj.Bernoulli(0.5).with_theta(x[:1]), x[1:]), COINS)


def divergences(alpha):
    tables = (table(jnp.asarray(own, alpha.dtype)) for own in (RANDOM[:8], RANDOM[8:]))
    bells = (cj.Gaussian(0 * alpha + mean, 0 * alpha + 1 + mean) for mean in (0, 0.5))
    return geometry.alpha_divergence(*tables, alpha), geometry.alpha_divergence(*bells, alpha)


def table(logits):
    return cj.Distribution.from_probs(jax.nn.softmax(logits))


def log_density(theta, x):
    return cj.LogLinear(PAIRS, theta).log_prob(x)


def there_and_back(system):
    return lambda p: geometry.from_coordinates(geometry.coordinates(p, system), system).probs()


def trained(rate, optimizer, theta=None, **options):
    start = cj.LogLinear(PAIRS, jnp.zeros(6, rate.dtype) if theta is None else theta)
    rule = cj.MaximumLikelihood()
    return cj.train(KEY, start, ROWS, rule, 4, optimizer(rate), **options).model.theta


def natural_step(metric, **options):
    """The metric is singular where the last number is 0, along a direction that turns."""

    def step(x):
        root = jnp.stack([x[:2], x[2] * x[:2][::-1]])
        transform = learning.scale_by_inverse_metric(metric(root.T @ root), **options)
        return transform.update(x[:2] ** 2, transform.init(x[:2]), x[:2])[0]

    return step


def spins(x):
    machine = cj.BoltzmannMachine.from_spins(x[0] * (1 - np.eye(2, dtype=x.dtype)), x[1:])
    return machine.weights, machine.biases, machine.to_spins()


def summary(model, x):
    return model.psi(), model.eta(), model.fisher(), model.entropy(), model.log_prob(x)


def flat(x):
    return cj.Flat(3, lambda s: jnp.stack([s.sum(), s.max()]), x, lambda s: s[0] / 2)


def curved(x):
    return cj.Curved(PAIRS, lambda u: jnp.concatenate([u, u**2 / 4, u[::-1] / 2]), x)


def of_family(model):
    return (
        summary(model, STATES),
        model.flip_energies(STATES),
        model.energy(STATES / 2, relaxed=True),
    )


def of_hidden(with_pairs):
    """Two hidden units on three variables. At zero, both are unused and equal."""

    def function(x):
        pairs = jnp.zeros((3, 3), x.dtype).at[np.triu_indices(3, 1)].set(x[11:14])
        pairs = pairs + pairs.T if with_pairs else None
        model = cj.RestrictedBoltzmannMachine(x[:6].reshape(3, 2), x[6:9], x[9:11], pairs)
        return model.psi(), model.fisher(), model.log_prob(STATES[:3]), model.interactions(3)

    return Kernel(function, [RANDOM[:14], np.zeros(14)])


def potentials(p):
    return p.psi(), p.phi(), p.entropy(), p.eta(), p.log_prob(STATES[:2]), p.energy(STATES[:2])


def parts(p):
    return p.marginal([2, 0]).probs(), p.conditional({1: 1}).probs()


def bell(width):
    return coding.jeffreys_normalizer(lambda x: -((x[0] / width) ** 2), -np.inf, np.inf).log_value


SYSTEMS = ("p", "eta", "theta", "mixed")
ROUTES = ("dense", "transform", "blocks")

# A name is that of the public function, and after a space its variant.
KERNELS = {
    **{
        f"{name} {route}": of_theta(lambda theta, f=function, r=route: f(PAIRS, theta, route=r))
        for name, function in [
            ("log_partition", cj.log_partition),
            ("moments", exact.moments),
            ("fisher_matrix", exact.fisher_matrix),
        ]
        for route in ROUTES
    },
    **{
        name: of_logits(getattr(lattice, name))
        for name in ["subset_sums", "superset_sums", "subset_differences", "superset_differences"]
    },
    "to_term_order": of_logits(lattice.to_term_order),
    "to_state_order": of_logits(lambda x: lattice.to_state_order(x[1:], x[0])),
    "energies": of_theta(lambda theta: lattice.energies(PAIRS, theta, ROWS.astype(theta.dtype))),
    "state_energies": of_theta(lambda theta: lattice.state_energies(PAIRS, theta)),
    "pair_matrix": of_theta(lambda theta: lattice.pair_matrix(PAIRS, theta)),
    "feature_sums": of_logits(lambda w: lattice.feature_sums(PAIRS, STATES.astype(w.dtype), w)),
    "match_moments": of_eta(lambda eta: cj.match_moments(PAIRS, eta).theta),
    "minimize": of_theta(
        lambda x: exact.minimize(lambda y: (jnp.cosh(y) - x * y).sum(), 0 * x).theta
    ),
    "minimize without a matrix": Kernel(
        lambda x: (
            exact.minimize(
                lambda y: ((y - x) ** 2).sum() / 2, jnp.zeros_like(x), direction=lambda _, g: -g
            ).theta
        ),
        [],
        [RANDOM[:2]],
    ),
    "LogLinear": of_model(lambda model: summary(model, STATES)),
    "LogLinear by term": of_theta(lambda x: cj.LogLinear(PAIRS, {(2, 1): x[0], (0,): x[1]}).eta()),
    "BoltzmannMachine": Kernel(spins, [RANDOM[:3], np.zeros(3)]),
    **{
        f"LogLinear with levels, by {route}": of_levels(route)
        for route in ("blocks", "elimination")
    },
    "LogLinear with levels": Kernel(
        lambda theta: summary(cj.LogLinear(LEVELS, theta), [[2, 1, 0], [1, 2, 1]]), OF_LEVELS
    ),
    "Bernoulli": of_number(lambda p: summary(cj.Bernoulli(p), [0, 1]), 0.2, 0.5),
    "Gaussian": Kernel(lambda x: summary(cj.Gaussian(*x), 0.5), [[0.3, 2], [0.5, 1], [0, 1]]),
    "Distribution": of_table(lambda p: (potentials(p), parts(p), p.theta, p.mixed())),
    "Distribution of logits": of_logits(
        lambda x: (potentials(p := cj.Distribution.from_logits(x)), parts(p))
    ),
    "Distribution on a face": of_face(lambda p: (potentials(p), parts(p))),
    "coordinates": of_model(lambda model: [geometry.coordinates(model, s) for s in SYSTEMS]),
    **{f"from_coordinates {system}": of_table(there_and_back(system)) for system in SYSTEMS},
    "from_coordinates on a face": of_face(there_and_back("eta")),
    "fisher": of_table(lambda p: [cj.fisher(p, system) for system in SYSTEMS]),
    "fisher_diagonal": of_table(lambda p: [geometry.fisher_diagonal(p, s) for s in SYSTEMS]),
    "fisher_in_chart": of_logits(lambda x: geometry.fisher_in_chart(jax.nn.softmax, x)),
    "kl": of_two(cj.kl),
    "alpha_divergence": of_two(
        lambda p, q: [geometry.alpha_divergence(p, q, alpha) for alpha in (-1, 0.4)]
    ),
    "alpha_divergence in alpha": of_number(divergences, -1, 0, 1, 0.3),
    "bregman": of_theta(lambda x: geometry.bregman(jax.nn.logsumexp, x[:3], x[3:])),
    "amari_chentsov": of_model(geometry.amari_chentsov),
    "connection": of_surface(lambda x, **chart: geometry.connection(x[:2], x[2], **chart)),
    "curvature": of_surface(lambda x, **chart: geometry.curvature(x[:2], x[2], **chart)),
    "embedding": of_surface(lambda x, **chart: geometry.embedding(x[:2], **chart)),
    "statistical_curvature": Kernel(
        lambda x: geometry.statistical_curvature(curved(x)), [RANDOM[:2], np.zeros(2)]
    ),
    **{
        name: Kernel(function, [RANDOM[:2], np.zeros(2)])
        for name, function in {
            "Flat": lambda x: of_family(flat(x)),
            "Curved": lambda x: of_family(curved(x)),
            "kl of families": lambda x: [
                cj.kl(form(x), other(x / 2)) for form in (flat, curved) for other in (flat, curved)
            ],
            "m_projection on a curve": lambda x: (
                geometry.m_projection(flat(x), curved(0 * x)).vector
            ),
            "e_projection on a plane": lambda x: (
                geometry.e_projection(curved(x), flat(0 * x)).vector
            ),
            "train a curve": lambda x: (
                cj.train(
                    KEY, curved(x), ROWS, cj.MaximumLikelihood(), 3, cj.natural_gradient(0.3)
                ).model.vector
            ),
        }.items()
    },
    "scalar_curvature": of_model(geometry.scalar_curvature),
    "induced": of_surface(lambda x, **chart: geometry.induced(cj.kl, x[:2], **chart)),
    "exponential_map": of_coin(lambda p, x: geometry.exponential_map(p, x[:1], x[1]).theta),
    "parallel_transport": of_coin(lambda p, x: geometry.parallel_transport(p, x[:1], x[1:], x[1])),
    "logarithmic_map": of_coin(lambda p, x: geometry.logarithmic_map(p, p.with_theta(x[:1]), x[1])),
    "tailor to a set": of_table(lambda p: cj.tailor(p, cj.Terms.from_graph(3, [(0, 2)])).probs()),
    "kl from a face": of_face(lambda p: cj.kl(p, table(RANDOM[8:].astype(p.table.dtype)))),
    "kl of models": Kernel(
        lambda x: cj.kl(cj.LogLinear(PAIRS, x[:6]), cj.LogLinear(PAIRS, x[6:])),
        [RANDOM[:12], np.tile(RANDOM[:6], 2), np.zeros(12)],
    ),
    "kl of Gaussians": Kernel(
        lambda x: cj.kl(cj.Gaussian(*x[:2]), cj.Gaussian(*x[2:])), [[0, 1, 2, 3], [1, 2, 1, 2]]
    ),
    "fisher_rao_distance": of_two(lambda p, q: geometry.fisher_rao_distance(p, q) ** 2, kink=True),
    "fisher_rao_distance squared": of_two(
        lambda p, q: geometry.fisher_rao_distance(p, q, squared=True)
    ),
    "local_distance": of_two(lambda p, q: geometry.local_distance(p, q, "eta") ** 2, kink=True),
    "local_distance squared": of_two(lambda p, q: geometry.local_distance(p, q, squared=True)),
    **{
        f"geodesic {kind}": of_two(
            lambda p, q, kind=kind: geometry.geodesic(p, q, 0.3, kind).probs()
        )
        for kind in ("e", "m", "fisher-rao")
    },
    "geodesic in time": of_number(
        lambda t: [
            geometry.geodesic(*map(table, RANDOM.reshape(2, 8)), t, kind).probs()
            for kind in ("e", "m", "fisher-rao")
        ],
        *(0.3, 0, 1),
    ),
    "tailor": of_table(lambda p: cj.tailor(p).probs()),
    "m_projection": of_face(lambda p: geometry.m_projection(p, cj.Terms(3, [(0, 1)])).probs()),
    "e_projection": of_eta(
        lambda eta: geometry.e_projection(table(RANDOM[:8]), PAIRS, eta).probs()
    ),
    "to_boltzmann": of_table(lambda p: geometry.to_boltzmann(p).theta),
    "information_confidence": of_table(lambda p: geometry.information_confidence(p).values),
    "distance_confidence": of_two(lambda p, q: geometry.distance_confidence(p, q).values),
    "information_budget": of_table(lambda p: geometry.information_budget(p, ROWS[:5]).efficiency),
    "perturb": of_theta(lambda x: geometry.perturb(cj.LogLinear(PAIRS, x), x[0] / 20).probs()),
    "kept_share": of_table(lambda p: geometry.kept_share(cj.fisher(p), STEPS, KEEP)),
    **{
        f"fisher_information {form}": of_theta(
            lambda x, form=form: geometry.fisher_information(
                log_density, x, support=STATES, form=form
            )
        )
        for form in ("covariance", "hessian", "kl")
    },
    "empirical_fisher": of_theta(lambda x: geometry.empirical_fisher(log_density, x, ROWS)),
    "fisher_product": of_theta(
        lambda x: geometry.fisher_product(log_density, x, support=STATES)(x + 1)
    ),
    "cramer_rao_bound": of_model(
        lambda m: geometry.cramer_rao_bound(m.fisher(), 10, function=jnp.sin, params=m.theta)
    ),
    "ridge": of_eta(lambda eta: ((fit := learning.ridge(PAIRS, eta, 20)).theta, fit.stderr)),
    "ridge with a mask": of_number(
        lambda penalty: learning.ridge(PAIRS, 0.6**PAIRS.sizes, 20, penalty, mask=KEEP[1:]).theta, 1
    ),
    "auto": of_eta(lambda eta: ((fit := learning.auto(PAIRS, eta, 20)).theta, fit.confidence)),
    "train": of_number(lambda rate: trained(rate, optax.sgd, mask=KEEP[1:]), 0.5, 0),
    "train by counts": Kernel(
        lambda x: trained(x[0], optax.sgd, x[:6], counts=jnp.exp(x)), [RANDOM[:11], np.zeros(11)]
    ),
    "natural_gradient": of_number(lambda rate: trained(rate, cj.natural_gradient), 0.5, 0),
    "scale_by_inverse_metric": Kernel(natural_step(lambda m: m, max_length=0.1), [[1, 2, 3]]),
    "scale_by_inverse_metric singular": Kernel(
        lambda x: natural_step(lambda m: m)(x.at[2].set(0)), [], [[1, 2, 0]]
    ),
    "scale_by_inverse_metric by products": Kernel(
        natural_step(lambda m: lambda _: lambda v: m @ v), [[1, 2, 3]]
    ),
    "scale_by_inverse_metric cut short": Kernel(
        natural_step(lambda m: lambda _: lambda v: m @ v, iterations=1), [], [[1, 2, 3]]
    ),
    "RestrictedBoltzmannMachine": of_hidden(with_pairs=False),
    "RestrictedBoltzmannMachine with pairs": of_hidden(with_pairs=True),
    "best_precision": Kernel(lambda x: coding.best_precision(*x), [[2, 30]]),
    "log_jeffreys": of_theta(lambda x: coding.log_jeffreys(log_density, x, support=STATES)),
    "jeffreys_normalizer": of_number(bell, 1.5),
    "code_length": of_number(
        lambda c: coding.code_length(cj.Bernoulli, BITS, "plug-in", pseudo_count=c).nats, 0.5, 1
    ),
    "code_lengths": of_number(
        lambda c: coding.code_lengths(PAIRS, ROWS, ["plug-in"], pseudo_count=c)["plug-in"].nats, 1
    ),
    **{
        code.__name__: of_number(lambda c, code=code: code(BITS, 2, pseudo_count=c), 0.5, 1)
        for code in (coding.ctw, coding.markov_mixture, coding.next_probabilities)
    },
}

# These draw other numbers in float32, so their values in the two precisions are not compared.
RANDOM_KERNELS = {
    "typical_distribution": of_number(
        lambda epsilon: geometry.typical_distribution(KEY, 3, epsilon).probs(), 0.01
    ),
    "expected_kept_distance": of_table(
        lambda p: geometry.expected_kept_distance(KEY, p, KEEP, "surface", draws=8).mean
    ),
    # With one key, states do not move with θ.
    "sample": of_theta(lambda theta: exact.sample(KEY, PAIRS, theta, 4)),
    "gibbs": of_model(lambda model: cj.gibbs(KEY, model, STATES * 1.0)),
    "run_chains": of_theta(lambda theta: sampling.run_chains(KEY, PAIRS, theta, STATES, 1)),
}

# These solve within a scan, where JAX's reverse mode drops the implicit rule. A second derivative
# that starts from a gradient may then be NaN.
IN_A_SCAN = {"auto", "code_lengths"}

# Nothing that these take varies smoothly, or nothing that they give does.
DISCRETE = {
    *("all_states", "all_subsets", "as_states", "feature_matrix", "features", "term_count"),
    *("states_from_indices", "on_devices", "cif_mask", "wald_mask", "fisher_volume"),
    *("mode", "most_probable_tree", "nml_complexity"),
}
# The first has derivatives that are estimates, tested with tempering. The second refuses any.
ESTIMATED = {"anneal", "anneal_back"}
# It is one of the kernels above applied to another.
COMPOSED = {"alpha_geodesic"}

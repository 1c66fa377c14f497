"""`--hidden auto` on twelve published tables, beside the best published figures and our pairs."""

from collections.abc import Iterator

from benchmarks.measure import Row, duration
from benchmarks.wide import command, path_of

# The best test log-likelihood in the published tables of probabilistic circuits, their ensembles,
# MADE and variational autoencoders, such as Rooshenas and Lowd 2014 and Peharz et al. 2019.
_PUBLISHED = {
    "nltcs": -5.97,
    "kdd": -2.07,
    "plants": -11.99,
    "jester": -51.29,
    "accidents": -26.32,
    "tretail": -10.72,
    "pumsb_star": -21.72,
    "dna": -79.05,
    "kosarek": -10.52,
    "msweb": -9.59,
    "tmovie": -47.43,
    "bbc": -237.42,
}
_NEAR = 1.01
_BEHIND_PAIRS = 0.02
_PLANTS = -12.4
_MOST_SECONDS = 900
_MOST_GB = 4


def run() -> Iterator[Row]:
    scores = {}
    for name, best in _PUBLISHED.items():
        pairs = command(name)[0]["test_mean_log_likelihood"]
        flags = ("--hidden", "auto", "--valid", path_of(name, "valid"))
        result, seconds, gigabytes = command(name, *flags)
        score = scores[name] = result["test_mean_log_likelihood"]
        shape = f"{result.get('hidden', 'no')} units" + " and pairs" * result.get("pairs", False)
        accuracy = result["test_log_likelihood_accuracy"]
        agreed = accuracy["exact"] or "sides-agree" in result["note_kinds"]
        sound = agreed and accuracy["trusted"] and result["status"] == "converged"
        within = seconds <= _MOST_SECONDS and gigabytes <= _MOST_GB
        yield Row(
            f"{name}: best published {best}, our pairs {pairs:.3f}",
            f"{score:.3f}{', in doubt' * (not sound)}; {shape}; {duration(seconds)}",
            f"≥ {pairs - _BEHIND_PAIRS:.3f}; ≤ {_MOST_SECONDS} s",
            sound and within and score >= pairs - _BEHIND_PAIRS,
            memory=f"{gigabytes:.1f} GB",
        )
    near = sum(scores[name] >= _NEAR * best for name, best in _PUBLISHED.items())
    ahead = sum(scores[name] > best for name, best in _PUBLISHED.items())
    yield Row("sets within 1% of the best published", str(near), "≥ 8", near >= 8)
    yield Row("sets ahead of it", str(ahead), "≥ 3", ahead >= 3)
    yield Row("plants", f"{scores['plants']:.3f}", f"≥ {_PLANTS}", scores["plants"] >= _PLANTS)

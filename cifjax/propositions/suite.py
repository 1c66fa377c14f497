"""All the checks, and running them."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from cifjax.notes.progress import waiting
from cifjax.propositions import boltzmann, codes, coordinates, dual, hidden, natural, reduction
from cifjax.propositions.check import Check, Outcome

CHECKS = {
    check.name: check
    for module in (coordinates, reduction, boltzmann, dual, hidden, natural, codes)
    for check in module.CHECKS
}


@waiting("verifying")
def verify(*checks: str | Check, seed: int = 0, search: bool = False) -> list[Outcome]:
    """Return the outcomes of these checks, by name or your own; by default, of all `CHECKS`.

    With `search`, each is that of `Check.search`.

    >>> [outcome.passed for outcome in verify("proposition-1")]
    [True]
    """
    return list(outcomes(checks, seed, search))


def outcomes(checks: Iterable[str | Check], seed: int, search: bool) -> Iterator[Outcome]:
    """Yield `verify`'s outcomes in order, each as soon as it is known."""
    chosen = [_named(check) for check in checks] or CHECKS.values()
    if not search:
        yield from (check.run(seed) for check in chosen)
        return
    # A search is compiled, which takes no lock. One more thread than cores is always tracing.
    with ThreadPoolExecutor(min(4, 1 + (os.cpu_count() or 1))) as pool:
        yield from pool.map(lambda check: check.search(seed), chosen)


def _named(check: str | Check) -> Check:
    if isinstance(check, Check):
        return check
    if not isinstance(check, str) or check not in CHECKS:
        raise ValueError(f"there is no check {check!r}. The checks are {', '.join(CHECKS)}.")
    return CHECKS[check]

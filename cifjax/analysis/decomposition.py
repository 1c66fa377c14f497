"""How much of the dependence is pairwise, how much third-order, and so on."""

import dataclasses
import functools
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cifjax._kernel import seed_key, whole_number
from cifjax.analysis import display
from cifjax.data import read
from cifjax.exact import Status, TooLargeError, tilting
from cifjax.lattice import Terms, term_count

if TYPE_CHECKING:
    import pandas as pd

MOST_VARIABLES = 24
MOST_TERMS = 5000
_USUAL_TERMS = 1100


class Order(NamedTuple):
    """What the interactions of `order` to `through` variables add, in nats a row."""

    order: int
    through: int
    information: float
    corrected_information: float
    share: float
    statistic: float
    df: int
    p_value: float
    bootstrap_p_value: float
    sparse: bool  # whether χ² cannot be trusted


@dataclasses.dataclass(frozen=True, repr=False)
class Decomposition(display.Report):
    """The multi-information Σ H(x_i) − H(x) of a table, split by order."""

    variables: tuple[str, ...]
    rows: int
    multi_information: float
    orders: tuple[Order, ...]
    notes: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each order."""
        import pandas as pd

        return pd.DataFrame(self.orders).set_index("order", drop=False).rename_axis(None)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON."""
        facts = {"variables": list(self.variables), "rows": self.rows, "notes": list(self.notes)}
        orders = display.records(self.to_frame())
        return facts | {"multi_information": self.multi_information, "orders": orders}

    @property
    def labels(self) -> list[str]:
        """Each row's order or orders, as text."""
        return [str(o.order) + f"–{o.through}" * (o.through > o.order) for o in self.orders]

    def __repr__(self) -> str:
        return f"Decomposition(rows={self.rows}, orders={self.labels})"

    def _parts(self) -> tuple[list[tuple[str, str]], dict[str, list[str]]]:
        frame, bit = self.to_frame(), math.log(2)
        facts = [
            ("data", f"{self.rows:,} rows of {len(self.variables)} variables"),
            ("multi-information", f"{self.multi_information / bit:.5f} bits a row"),
        ]
        doubts = ["?" if order.sparse else " " for order in self.orders]
        columns = {
            "order": self.labels,
            "bits a row": display.cells(frame["information"] / bit, ".5f"),
            "corrected": display.cells(frame["corrected_information"] / bit, ".5f"),
            "share": display.cells(frame["share"], ".1%"),
            "G²": display.cells(frame["statistic"], ".3f"),
            "df": [f"{order.df:,}" for order in self.orders],
            "p": list(map(str.__add__, display.cells(frame["p_value"], ".3g"), doubts)),
        }
        if frame["bootstrap_p_value"].notna().any():
            columns["bootstrap p"] = display.cells(frame["bootstrap_p_value"], ".3g")
        return facts, columns


def decompose(
    data: Any, order: int | None = None, *, bootstrap: int = 0, seed: int = 0, **reading: Any
) -> Decomposition:
    """Return the connected information of each order k: KL between the k- and (k−1)-tailored data.

    Orders above `order` share one row; by default, those with more than 1,100 terms do. G² is 2N
    times the information. The corrected value subtracts the mean that it would have if that order
    were absent: df / 2N, counting only the parameters that the data can move, or else the mean of
    `bootstrap` samples from the order below. Other options are the reader's.

    >>> parity = decompose([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
    >>> [round(order.share, 6) for order in parity.orders]
    [0.0, 1.0]
    """
    from scipy import stats

    dataset, replicates = read(data, **reading), whole_number("bootstrap", bootstrap, least=0)
    dataset.require_complete("a decomposition")
    dataset.require_unweighted("a decomposition")
    n, size, _ = dataset.n, dataset.size, seed_key(seed)
    levels = _levels(n, order)
    probs = np.bincount(dataset.patterns @ 2 ** np.arange(n)[::-1], dataset.shares, 2**n)
    with ThreadPoolExecutor(2) as pool:
        tailored = list(pool.map(functools.partial(_tailored, probs), levels))
    entropies = [_cross_entropy(probs, table) for table in tailored]
    if np.isnan(entropies).any():
        failed = levels[int(np.isnan(entropies).argmax())]
        raise FloatingPointError(f"order {failed} did not converge. Pass --order {failed - 1}.")
    total, rng = max(0.0, entropies[0] - entropies[-1]), np.random.default_rng(seed)

    orders, notes = [], list(dataset.notes)
    for i, (below, level) in enumerate(itertools.pairwise(levels)):
        information = max(0.0, entropies[i] - entropies[i + 1])
        df = term_count(n, level) - term_count(n, below)
        bias, chance = (_rank(tailored[i], level) - _rank(tailored[i], below)) / 2 / size, math.nan
        if replicates:
            null = _null_informations(rng, np.exp(tailored[i]), size, below, level, replicates)
            if failures := int(np.isnan(null).sum()):
                notes.append(f"Order {level}: {failures} samples failed, and count as extreme.")
            bias = float(np.nanmean(null)) if failures < replicates else math.nan
            chance = (1 + np.count_nonzero(~(null < information - 1e-10))) / (1 + replicates)
        share, statistic = (
            information / total if total > 1e-12 else math.nan,
            2 * size * information,
        )
        sparse = bool(np.isinf(tailored[i + 1]).any()) or size < 5 * term_count(n, level)
        figures = share, statistic, df, float(stats.chi2.sf(statistic, df)), chance, sparse
        orders.append(Order(below + 1, level, information, information - bias, *figures))
    if not replicates and any(order.sparse for order in orders):
        notes.append(
            "Where p is marked ?, the table is too sparse for χ², and the correction is rough. "
            "Pass --bootstrap 199."
        )
    return Decomposition(dataset.variables, size, total, tuple(orders), tuple(notes))


def _levels(n: int, order: int | None) -> list[int]:
    if n < 2:
        raise ValueError("a decomposition needs at least 2 variables.")
    if n > MOST_VARIABLES:
        raise TooLargeError(
            f"a decomposition takes at most {MOST_VARIABLES} variables, but there are {n}. "
            "Choose some with --columns."
        )
    if order is None:
        order = max(k for k in range(1, n) if term_count(n, k) <= _USUAL_TERMS)
    order = min(whole_number("order", order, least=1), n - 1)
    if term_count(n, order) > MOST_TERMS:
        raise TooLargeError(f"order {order} is past the limit of {MOST_TERMS:,} terms.")
    return [*range(1, order + 1), n]


def _tailored(probs: np.ndarray, order: int) -> np.ndarray:
    """Return log p of the tailored distribution, or NaN."""
    n = probs.size.bit_length() - 1
    with jax.enable_x64(True):
        if order == n:
            return np.asarray(jnp.log(probs.view()))
        logits, status = tilting.m_projection_logits(Terms.up_to(n, order), probs.view())
        return np.where(int(status) <= Status.BOUNDARY, np.asarray(logits), np.nan)


def _cross_entropy(probs: np.ndarray, log_probs: np.ndarray) -> float:
    return float(-probs[probs > 0] @ log_probs[probs > 0])


def _rank(log_probs: np.ndarray, order: int) -> int:
    """Return how many parameters up to `order` can move on the states that are possible."""
    n, possible = log_probs.size.bit_length() - 1, np.isfinite(log_probs)
    if order == n or possible.all():
        return min(int(possible.sum()) - 1, term_count(n, order))
    # The Gram matrix of spin products is a gather from one Walsh transform.
    walsh = possible.astype(float)
    for bit in range(n):
        off, on = walsh.reshape(2**bit, 2, -1).swapaxes(0, 1)
        walsh = np.stack([off + on, off - on], axis=1).ravel()
    subsets = np.append(0, Terms.up_to(n, order).bitmasks)
    return int(np.linalg.matrix_rank(walsh[subsets[:, None] ^ subsets], hermitian=True)) - 1


def _null_informations(
    rng: np.random.Generator, null: np.ndarray, size: int, below: int, order: int, count: int
) -> np.ndarray:
    samples = (rng.multinomial(size, null / null.sum()) / size for _ in range(count))
    entropies = [[_cross_entropy(p, _tailored(p, k)) for k in (below, order)] for p in samples]
    return -np.diff(entropies).ravel()

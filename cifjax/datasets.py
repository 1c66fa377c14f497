"""Published tables of counts, to try the library on."""

from collections.abc import Callable

import numpy as np

from cifjax.data.dataset import Coding, Dataset, Labels
from cifjax.lattice import all_states
from cifjax.notes import Note

__all__ = ["rochdale", "substance_use"]

# In state order: a line for each pattern of the first four variables.
_ROCHDALE = """
     5  0  2  0  0  0  0  0  0  0  0  0  0  0  1  0
     4  0  8  2  6  0  1  0  1  0  1  0  0  0  1  0
     5  0  2  1  5  1  0  0  4  1  0  0  6  0  2  0
     8  0 11  0 13  0  1  0  3  0  1  0 26  0  1  0
     4  7  3  1  1  1  2  0  1  0  0  0  1  0  0  0
     0  0  3  0  0  0  0  0  0  0  0  0  0  0  0  0
    17 10  1  1 16  7  0  0  0  2  0  0 10  6  0  0
     1  0  2  0  0  0  0  0  1  0  0  0  0  0  0  0
     3  0  0  0  4  0  0  0  1  0  0  0  0  0  0  0
     1  1  0  0  0  0  0  0  0  0  0  0  0  0  0  0
    18  3  2  0 23  4  0  0 22  2  0  0 57  3  0  0
     5  1  0  0 11  0  1  0 11  0  0  0 29  2  1  1
     2  4  0  0  2  1  0  0  0  1  0  0  2  1  0  0
     0  0  0  0  0  0  0  0  0  0  0  0  0  0  0  0
    41 25  0  1 37 26  0  0 15 10  0  0 43 22  0  0
     0  0  0  0  2  0  0  0  0  0  0  0  3  0  0  0
"""


def rochdale() -> Dataset:
    """Return 665 Rochdale households, by eight factors in the wife's economic activity.

    Whittaker, J. (1990). Graphical Models in Applied Multivariate Statistics. Wiley.
    """
    names = ["EconActive", "Age", "HusbandEmployed", "Child", "Education", "HusbandEducation"]
    levels: dict[str, Labels] = dict.fromkeys([*names, "Asian", "HouseholdWorking"], ("no", "yes"))
    levels["Age"] = ("<38", ">38")
    return _table(levels, list(map(int, _ROCHDALE.split())), "Whittaker (1990)")


def substance_use() -> Dataset:
    """Return 2,276 students, by whether they had used alcohol, cigarettes and marijuana.

    Agresti, A. Categorical Data Analysis. Wiley.
    """
    levels = dict.fromkeys(["alcohol", "cigarette", "marijuana"], ("no", "yes"))
    counts = [279, 2, 43, 3, 456, 44, 538, 911]
    return _table(dict(levels), counts, "Agresti, Categorical Data Analysis")


EXAMPLES: dict[str, Callable[[], Dataset]] = {"rochdale": rochdale, "substance-use": substance_use}


def _table(levels: dict[str, Labels], counts: list[int], source: str) -> Dataset:
    states = all_states(len(levels))
    notes = (Note("source", source=source),)
    coding = Coding(tuple(levels), tuple(levels.values()), (None,) * len(levels))
    return Dataset.from_rows(coding, states, np.array(counts), notes)

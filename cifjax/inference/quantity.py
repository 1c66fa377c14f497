"""A number that an engine gives, with its accuracy."""

from typing import NamedTuple

from cifjax.notes import Note

# The number of chains that anneal towards ψ.
CHAINS = 256


class Quantity(NamedTuple):
    """A value of ψ or of a log-likelihood. Unless it is `exact`, it has a standard error.

    `effective_size` is the number of annealed chains that ψ's weights are worth. `doubt` is empty,
    or says why the estimate cannot be trusted.
    """

    value: float
    exact: bool = True
    stderr: float = 0.0
    effective_size: float | None = None
    doubt: str = ""

    @property
    def label(self) -> str:
        """How well the value is known, in a few words."""
        if self.exact:
            return "exact"
        return f"estimated, ± {self.stderr:.2g}" + ", NOT TO BE TRUSTED" * bool(self.doubt)

    @property
    def notes(self) -> tuple[Note, ...]:
        """How a log-likelihood was estimated, and any doubt."""
        if self.exact:
            return ()
        how = Note("annealed-gaps")
        if self.effective_size is not None:
            how = Note("annealed-psi", effective=self.effective_size, chains=CHAINS)
        return (how, Note("doubted", doubt=self.doubt)) if self.doubt else (how,)

    def accuracy(self) -> dict[str, object]:
        """Return all but the value, for JSON."""
        return {
            "exact": self.exact,
            "stderr": self.stderr,
            "effective_sample_size": self.effective_size,
            "trusted": not self.doubt,
        }

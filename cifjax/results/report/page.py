"""The report as a result, and as one web page with its pictures, style and script inside it."""

import base64
import dataclasses
import hashlib
import importlib.resources
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cifjax._kernel import Json
from cifjax.data.files import require_writable, write_atomically
from cifjax.notes import worded
from cifjax.notes.text import printable
from cifjax.results import rendering
from cifjax.results.drawing.network import Network
from cifjax.results.report.content import Content
from cifjax.results.report.methods import Methods
from cifjax.results.report.sections import network_figure, sections
from cifjax.results.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A wider network goes below the finding, and not beside it.
_NARROW_INCHES = 9


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Findings(Content, Result):
    """Everything on the report's page. A part that could not be had is `None`, and a note says why.

    `variables` has each one's coding, share of ones and missing cells, and `reading` the notes on
    what was read and left out. `nodes` is `Fit.nodes`, with the intervals of any bootstrap, and
    `ranks` says how well their order holds. `targets` is `Fit.what_if`. `command` makes it all
    again.
    """

    _shown = ("fit",)

    @property
    def methods(self) -> str:
        """A paragraph for a paper's methods section."""
        return Methods(self).paragraph

    @property
    def references(self) -> list[str]:
        """The works that it cites."""
        return Methods(self).references

    def save(self, path: str | os.PathLike[str], *, all: bool = False) -> None:
        """Write the page, which needs no network. It opens on the selected terms, or `all`."""
        require_writable(Path(path))
        write_atomically(Path(path), page(self, every_term=all))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each variable, with its coding and its role."""
        return self.variables.copy() if self.nodes is None else self.variables.join(self.nodes)

    def to_dict(self) -> Json:
        """Return plain data for strict JSON."""
        parts = [
            "checks",
            "decomposition",
            "comparison",
            "ranks",
            "targets",
            "power",
            "replication",
        ]
        words = ["title", "finding", "methods", "references", "versions", "command"]
        return {
            "fit": self.fit.to_dict(self.scale),
            "nodes": rendering.records(self.to_frame().reset_index()),
            **self._plain(*parts, *words),
            "fit_p_value": rendering.plain(self.verdict.p_value),
            "notes": rendering.plain(self._shown_notes()),
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the fit's picture."""
        return self.fit.plot(ax)

    def _shown_notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.reading, *self.notes]))

    def _view(self, every: bool = False) -> rendering.View:
        facts, terms = self.fit._view(self.scale, every)
        facts = [*(fact for fact in facts if fact[0] != "misses"), ("fit", self.verdict.sentence)]
        if self.comparison is not None:
            facts += [fact for fact in self.comparison._view()[0] if fact[0] != "shown"]
        return [(title, worded(text, self._dialect)) for title, text in facts], terms


def page(findings: Findings, *, every_term: bool) -> str:
    """Return the HTML. Jinja escapes every value, so users' labels stay text."""
    import jinja2

    files = importlib.resources.files("cifjax.results.report") / "templates"
    texts = {file.name: file.read_text(encoding="utf-8") for file in files.iterdir()}
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(texts),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["worded"] = lambda note: printable(worded(note, findings._dialect))
    network = Network.of(findings.fit, findings.fit._seed)
    if findings._communities is not None and findings.nodes is not None:
        labels = findings.nodes["community"].factorize()[0]
        network = network._replace(communities=1 + np.asarray(labels))
    digest = hashlib.sha256(texts["report.js"].encode()).digest()
    return environment.get_template("report.html").render(
        findings=findings,
        network=network_figure(findings, network),
        wide=network.inches[0] > _NARROW_INCHES,
        sections=list(sections(findings, network, every_term=every_term)),
        methods=Methods(findings),
        script_hash=base64.b64encode(digest).decode(),
        script=texts["report.js"],
    )

"""What a user calls on data."""

from cifjax.analysis.comparison import compare
from cifjax.analysis.decomposition import decompose
from cifjax.analysis.fitting import bootstrap, fit
from cifjax.analysis.lengths import codelength
from cifjax.analysis.nested import anova
from cifjax.analysis.planning import power
from cifjax.analysis.reporting import report
from cifjax.analysis.result import Fit, load
from cifjax.estimators import METHODS
from cifjax.inference import Quantity
from cifjax.results.anova import Anova
from cifjax.results.bootstrap import Bootstrap
from cifjax.results.checks import Checks
from cifjax.results.comparison import Comparison
from cifjax.results.decomposition import Decomposition
from cifjax.results.family import FamilyBootstrap, FamilyFit
from cifjax.results.landscape import Landscape
from cifjax.results.lengths import CodeLengths
from cifjax.results.moderation import Curves, Slopes
from cifjax.results.power import Power
from cifjax.results.replication import Replication
from cifjax.results.report.page import Findings
from cifjax.results.score import Score
from cifjax.results.stability import Stability
from cifjax.results.what_if import WhatIf

__all__ = [
    "METHODS",
    "Anova",
    "Bootstrap",
    "Checks",
    "CodeLengths",
    "Comparison",
    "Curves",
    "Decomposition",
    "FamilyBootstrap",
    "FamilyFit",
    "Findings",
    "Fit",
    "Landscape",
    "Power",
    "Quantity",
    "Replication",
    "Score",
    "Slopes",
    "Stability",
    "WhatIf",
    "anova",
    "bootstrap",
    "codelength",
    "compare",
    "decompose",
    "fit",
    "load",
    "power",
    "report",
]

"""The manual's commands, links and table of sources. Its Python examples run as doctests."""

import operator
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cifjax as cj
from cifjax import limits
from cifjax.analysis import growth
from cifjax.estimators.auto import Auto
from cifjax.exact.tiles import Tiles
from cifjax.inference import engine_for

ROOT = Path(__file__).parents[1]
BUSY_PAGES = ("sweeps", "large", "hidden")
PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# One task, in place of a cluster.
SRUN = """srun() { SLURM_JOB_ID=1 SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=1 SLURM_PROCID=0 \\
SLURM_LOCALID=0 "$@" --coordinator "$ADDRESS"; }
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def users_files(tmp_path):
    data, rng = cj.datasets.rochdale(), np.random.default_rng(0)
    survey = pd.DataFrame(data.rows(), columns=data.variables)
    survey.to_csv(tmp_path / "survey.csv", index=False)
    survey.mask(rng.random(survey.shape) < 0.05)[::9].to_csv(tmp_path / "more.csv", index=False)
    survey.value_counts().rename("Freq").to_csv(tmp_path / "table.csv")
    spikes = rng.normal(size=(1000, 40)) + rng.normal(size=(1000, 1)) / 3 > 0.5
    np.savetxt(tmp_path / "recording.csv", spikes, "%d", ",")
    (tmp_path / "book.txt").write_text(PAGES[ROOT / "README.md"], encoding="utf-8")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page.name, marks=[pytest.mark.busy] * (page.stem in BUSY_PAGES))
        for page in sorted(ROOT.glob("docs/*.md"))
        if blocks(page, "sh")
    ],
)
def test_the_commands_run(page, users_files):
    page = ROOT / "docs" / page
    for text in blocks(page, "toml"):
        (users_files / text.split()[1]).write_text(text)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "ADDRESS": address}
    script = SRUN + "".join(blocks(page, "sh"))
    subprocess.run(["bash", "-ec", script], cwd=users_files, env=environment, check=True)


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", PAGES[page])]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_table_of_limits_is_the_engines():
    rows = re.findall(r"^\| (.*?) \| ([\d,]+) \|", PAGES[ROOT / "docs/limits.md"], re.MULTILINE)
    stated = [int(most.replace(",", "")) for _, most in rows]
    blank = cj.Observations(np.zeros((1, 60)))

    def last(holds):
        return next(n for n in range(20, 60) if not holds(n + 1))

    def exact_by_default(n):
        return Auto().suited_to(cj.Terms.up_to(n), blank).engine == "exact"

    assert stated == [
        limits.VARIABLES,
        last(exact_by_default),
        last(lambda n: engine_for(cj.BoltzmannMachine.zeros(n)).name == "exact"),
        Tiles.most_width,
        last(lambda n: not growth.grows(Auto(), n, 3)),
        limits.HIGHER_TERMS,
        limits.EXACT_TERMS,
        limits.LISTED_VARIABLES,
        limits.TERMS,
        limits.VARIABLE_LEVELS,
        limits.HIGHER_TERMS,
        limits.TABLE_VARIABLES,
        limits.HIGHER_TERMS,
        limits.HIGHER_TERMS,
        limits.TABLE_PRODUCTS,
        limits.COMPARED_VARIABLES,
        limits.GROUPS,
        limits.TABLE_VARIABLES,
        limits.TABLE_VARIABLES,
        limits.LISTED_VARIABLES,
        limits.MINIMA,
        limits.LISTED_VARIABLES,
        limits.COMPLETIONS,
        limits.EXACT_VARIABLES,
        limits.RUNS,
    ]


def test_the_citation_is_of_this_version():
    assert f"\nversion: {cj.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


def test_the_table_of_sources_names_real_functions_and_every_check():
    rows = [line.split("|") for line in PAGES[ROOT / "docs/mathematics.md"].splitlines()]
    functions, checks = (
        {name for row in rows if len(row) == 6 for name in re.findall("`(.*?)`", row[column])}
        for column in (3, 4)
    )
    assert all(operator.attrgetter(*functions)(cj))
    assert {name for name in checks if not (ROOT / name).exists()} == set(cj.propositions.CHECKS)

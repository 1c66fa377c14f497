import io

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import cifjax as cj
from cifjax import plot
from tests import oracle

# Read as mathematics, the first name would fail to draw.
NAMES = [r"$\nonsense{$", "_b", "c"]
TABLE = pd.DataFrame(oracle.states(3), columns=NAMES)
COUNTS = np.outer([300, 100, 100, 200], [3, 1]).ravel()


def drawn(draw):
    ax = Figure().subplots()
    assert draw(ax) is ax
    ax.figure.savefig(io.BytesIO())
    return ax


def test_a_model_in_three_ways():
    fit = cj.fit(TABLE, counts=COUNTS)
    network = drawn(lambda ax: plot.network(fit, ax))
    assert {text.get_text() for text in network.texts} == set(NAMES)
    assert 0 < len(network.lines) == fit.selected.sum() < 3
    matrix = drawn(lambda ax: plot.couplings(fit, ax)).images[0].get_array()
    assert_allclose(matrix[np.triu_indices(3, 1)], fit.estimate[3:])
    assert_allclose(matrix.T[np.triu_indices(3, 1)], (fit.estimate * fit.selected)[3:])
    estimates = drawn(lambda ax: plot.estimates(fit, ax, most=1))
    assert [label.get_text() for label in estimates.get_yticklabels()] == [":".join(NAMES[:2])]


def test_unbounded_intervals_and_missing_estimates():
    result = cj.bootstrap(TABLE, "ml", counts=[9, 1, 4, 0, 5, 1, 7, 0], resamples=20)
    assert np.isfinite(drawn(lambda ax: plot.estimates(result, ax)).get_xlim()).all()
    legend = drawn(lambda ax: plot.network(result.fit, ax)).get_legend()
    assert legend.get_texts()[-1].get_text() == "no finite estimate"


def test_a_training_curve_ends_at_the_likelihood():
    rows, start = oracle.bits("00 00 00 01 10 11 11"), cj.BoltzmannMachine.zeros(2)
    descent = cj.natural_gradient(0.5)
    run = cj.train(jax.random.key(0), start, rows, cj.MaximumLikelihood(), 30, descent, record=True)
    curve = drawn(lambda ax: plot.training(run, rows, ax, label="ML")).lines[0].get_ydata()
    assert_allclose(curve[-1], np.log(np.array([3, 3, 3, 1, 1, 2, 2]) / 7).mean())


def test_the_page_of_a_fit(command, write, tmp_path):
    path = write(TABLE.assign(n=COUNTS).to_csv(index=False))
    assert command("fit", path, "--counts", "n", "--plot", tmp_path / "fit.svg")[0] == 0
    assert "Number of ones" in (tmp_path / "fit.svg").read_text(encoding="utf-8")
    assert command("fit", path, "--counts", "n", "--plot", tmp_path / "fit.txt")[0] == 2


def test_names_get_a_font_that_has_them_or_one_note(command, write, tmp_path):
    # Of matplotlib's own fonts, STIX has this script letter. No font has an unassigned code point.
    for name, notes in [("\U0001d49c", 0), ("\u0378", 1)]:
        data = write(f"{name}1,{name}2\n0,1\n1,0\n1,1\n")
        status, _, errors = command("fit", data, "--plot", tmp_path / "a.png")
        assert (status, errors.count("No installed font")) == (0, notes)
    # A letter that no font of the picture has would be a warning.
    result = cj.fit(TABLE.rename(columns={"c": "\U0001d49c"}), counts=COUNTS)
    drawn(lambda ax: plot.estimates(result, ax))

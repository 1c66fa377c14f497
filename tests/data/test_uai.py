import numpy as np
import pytest
from numpy.testing import assert_allclose

import cifjax as cj
from tests import oracle

TEXT = "MARKOV\n4\n2 2 2 2\n3\n2 2 0\n3 1 0 2\n0\n\n4\n1 2\n3 4\n8\n5 6 7 8 9 10 11 12e-1\n1\n7\n"


def test_a_file_is_the_product_of_its_tables(write):
    pair, triple = np.reshape([1, 2, 3, 4], (2, 2)), np.append(range(5, 12), 1.2).reshape(2, 2, 2)
    weights = [7 * pair[c, a] * triple[b, a, c] for a, b, c, _ in oracle.states(4).astype(int)]
    for text in [TEXT, "\ufeff" + TEXT.lower().replace("\n", "\r\n").replace(" ", "\t")]:
        model, offset = cj.data.read_uai(write(text, "net.uai"))
        energies = oracle.features(oracle.states(4), model.terms) @ model.theta
        assert_allclose(np.exp(energies + offset), weights)


@pytest.mark.parametrize("name", ["net.uai", "net.uai.gz"])
def test_a_model_comes_back_however_strong(name, tmp_path):
    theta = {(0,): 0.1, (1, 2): -2000.0, (0, 1, 2): 901.5}
    cj.data.write_uai(tmp_path / name, cj.LogLinear(cj.Terms(4, theta), theta), -1000.25)
    model, offset = cj.data.read_uai(tmp_path / name)
    assert_allclose(model.theta, [theta.get(term, 0) for term in model.terms], 1e-14, 1e-13)
    assert (model.n, offset) == (4, pytest.approx(-1000.25))


def test_entries_past_the_range_of_a_float(write):
    model, offset = cj.data.read_uai(write("MARKOV 1 2 1 1 0 2 1e-400 1e400"))
    assert_allclose([*model.theta, offset], np.log(10) * np.array([800, -400]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2 2 2 2", "2 3 2 2", "variable 1 has 3 states"),
        ("3 4", "0.0 4", "factor 0 holds a zero"),
        ("3 4", "-3 4", "must be positive"),
        ("3 4", "nan 4", "must be positive"),
        ("3 4", "3,5 4", "no number"),
        (" 12e-1\n1\n7\n", "", "cut off.*factor 1"),
        (TEXT, "", "cut off"),
        ("\n4\n2", "\n" + "9" * 30 + "\n2", "variable 4 has 3"),
        ("\n7\n", "\n7 7\n", "goes on"),
        ("2 2 0", "2 4 0", "factor 0 must have different variables from 0 to 3"),
        ("\n8\n", "\n6\n", "6 entries"),
        ("MARKOV", "a,b", "begins with MARKOV"),
    ],
)
def test_a_bad_file_names_its_cause(old, new, message, write):
    with pytest.raises(ValueError, match=f"net.uai.*{message}"):
        cj.data.read_uai(write(TEXT.replace(old, new), "net.uai"))


@pytest.mark.parametrize(("name", "figure"), [("Grids_12", 303.086), ("Alchemy_11", 606.279)])
def test_the_competitions_own_solutions(name, figure, published):
    model, offset = cj.data.read_uai(published / "uai" / f"{name}.uai")
    assert round(float(model.psi() + offset) / np.log(10), 3) == figure

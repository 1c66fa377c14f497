import networkx as nx
import numpy as np
import pytest

from cifjax import Terms
from tests import oracle


def test_terms_are_ordered_by_size_and_then_lexicographically():
    assert list(Terms.up_to(3, order=2)) == [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]
    assert list(Terms.up_to(5, order=9)) == oracle.subsets(5)


def test_equal_sets_are_equal_and_hash_alike():
    given = Terms(2, [(1, 0), (1,), np.array([0])])
    assert given == Terms.up_to(2)
    assert hash(given) == hash(Terms.up_to(2))
    assert given != Terms(3, given)
    assert given.index((1, 0)) == 2


def test_column_zero_is_the_most_significant_bit():
    assert Terms(3, [(0,), (2,), (0, 1)]).bitmasks.tolist() == [4, 1, 6]


@pytest.mark.parametrize(
    ("subsets", "message"),
    [
        ([], "at least one term"),
        ([()], "one or more"),
        ([(0, 0)], "different columns"),
        ([(3,)], "from 0 to 2"),
        ([(-1,)], "from 0 to 2"),
        ([(0, 1), (1, 0)], "given twice"),
        ([0, 1], "tuple of column numbers"),
        ([(0.5,)], "tuple of column numbers"),
    ],
)
def test_bad_terms_are_refused(subsets, message):
    with pytest.raises(ValueError, match=message):
        Terms(3, subsets)


def test_too_many_terms_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="limit of 4,194,304 terms"):
        Terms.up_to(1000, order=500)


def test_terms_of_a_graph():
    expected = Terms(4, [(0,), (1,), (2,), (3,), (0, 2), (1, 2)])
    edges = [(2, 1), (0, 2), (2, 0)]
    for graph in [edges, np.array(edges), nx.Graph(edges), nx.MultiDiGraph(edges)]:
        assert Terms.from_graph(4, graph) == expected
    assert Terms.from_graph(4, nx.Graph({3: [2, 1], 4: []})) == expected
    named = nx.empty_graph("dcba")
    named.add_edges_from(["db", "cb"])
    assert Terms.from_graph(4, named) == expected
    for graph, message in [(named, "must have 5"), ([(0, 1, 2)], "two"), ([(1, 1)], "different")]:
        with pytest.raises(ValueError, match=message):
            Terms.from_graph(5, graph)

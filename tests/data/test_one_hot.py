import numpy as np
import pytest

import cifjax as cj
from cifjax.data.one_hot import one_hot_sets
from tests import oracle

QUESTIONS = ((0, 1, 2), (3, 4), (5, 6, 7, 8))


def sets_in(x, **reading):
    return one_hot_sets(cj.data.read(x, **reading).observations())


def test_the_answers_to_each_question_are_a_set_in_any_order_of_columns():
    x = oracle.survey(500, [3, 2, 4])
    assert sets_in(x) == QUESTIONS
    order = np.random.default_rng(0).permutation(x.shape[1])
    found = {tuple(sorted(order[list(own)])) for own in sets_in(x[:, order])}
    assert found == set(QUESTIONS)


def test_with_gaps_and_weights():
    rng = np.random.default_rng(0)
    x = oracle.survey(1000, [3, 2, 4])
    x[rng.random(x.shape) < 0.2] = np.nan
    assert sets_in(x, weights=rng.uniform(1, 3, 1000)) == QUESTIONS


def test_many_answers_of_which_no_two_alone_are_surprising():
    assert sets_in(oracle.survey(1000, [50])) == (tuple(range(50)),)


def test_a_rare_answer_joins_its_question_but_a_constant_column_does_not():
    x = np.column_stack([np.eye(3)[[0] * 300 + [1] * 300 + [2] * 2], np.zeros(602)])
    assert sets_in(x) == ((0, 1, 2),)


def test_answers_that_may_be_skipped():
    assert sets_in(oracle.survey(1000, [4])[:, 1:]) == ((0, 1, 2),)


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.1])
def test_rare_columns_that_never_meet_by_chance_are_no_set(rate):
    assert sets_in(np.random.default_rng(0).random((400, 150)) < rate) == ()


def test_columns_that_are_never_observed_together_are_no_set():
    x = (np.random.default_rng(0).random((600, 3)) < 0.5).astype(float)
    x[:300, 0] = x[300:, 1] = np.nan
    assert sets_in(x) == ()

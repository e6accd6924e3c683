import pytest

from rlcompopt.search.budget import Budget, best_fixed_order, mean_gain
from rlcompopt.search.records import Coreset, Label

CORESET = Coreset(compiler="", toolchain="", objective="instructions", sequences=(("a",) * 3, ("b",) * 2, ("c",)))


def label(*sizes, suite="one"):
    return Label("program", suite, original=100, baseline=50, sizes=sizes)


@pytest.mark.parametrize(("passes", "size"), [(1, 100), (2, 70), (3, 70), (4, 60), (5, 55), (6, 40), (99, 40)])
def test_the_papers_protocol_cuts_the_last_sequence_and_has_no_fallback(passes, size):
    assert Budget(passes, True).size(CORESET, label((120, 70, 80), (60, 55), (40,)), [0, 1, 2]) == size


def test_a_failed_sequence_spends_its_passes():
    assert Budget(3, True).size(CORESET, label((), (60, 55), (40,)), [0, 1, 2]) == 100


def test_candidates_fall_back_on_oz():
    scored = label((120, 70, 80), (), (40,))
    assert [Budget(count, False).size(CORESET, scored, [0, 1, 2]) for count in (1, 2, 3)] == [50, 50, 40]


def test_every_suite_weighs_the_same():
    labels = [label((50,), (50,), (50,))] * 3 + [label((25,), (25,), (25,), suite="two")]
    assert mean_gain(CORESET, labels, [[0]] * 4, Budget(1, False)) == 0.25


def test_the_best_fixed_order_escapes_the_greedy_choice():
    labels = [label((35,), (25,), (50,)), label((35,), (50,), (25,))]
    assert best_fixed_order(CORESET, labels, Budget(1, False))[0] == 0
    assert set(best_fixed_order(CORESET, labels, Budget(2, False))[:2]) == {1, 2}

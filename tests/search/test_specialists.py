import numpy as np
import pytest

from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, AUTOPHASE_SIZE
from rlcompopt.corpus.selection import select
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.records import Coreset
from rlcompopt.search.specialists import cluster
from rlcompopt.storage import write_json


def test_estimates_are_nearly_the_counts(compilergym, samples):
    program = compilergym.read(samples["calculator"])
    singles = [("-sroa", name) for name in compilergym.actions]
    sequences = [*singles, *load_coreset("default", compilergym).sequences[:2]]
    ours, theirs = (
        np.array([run(program, passes, "instructions").sizes[-1] for passes in sequences])
        for run in (compilergym.estimate, compilergym.trial)
    )
    np.testing.assert_allclose(ours, theirs, rtol=0.01)
    assert (ours != theirs).sum() <= 2 and len(set(ours)) > 10


def test_programs_are_grouped_by_their_shares_whatever_their_size():
    counts = np.zeros((6, AUTOPHASE_SIZE), np.int64)
    counts[:, AUTOPHASE_INSTRUCTIONS] = [10, 10, 1000, 1000, 90, 90]
    counts[::2, 0], counts[1::2, 1] = [5, 510, 44], [5, 490, 46]
    assert sorted(group.tolist() for group in cluster(counts, 2, np.random.default_rng(0))) == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("length", [3, 6])
def test_a_specialist_climbs_and_keeps_to_its_length(cli, compilergym, tmp_path, length):
    start = ("-barrier", "-sroa", "-barrier")
    about = {"compiler": "compilergym", "toolchain": compilergym.toolchain, "objective": "instructions"}
    write_json(tmp_path / "start.json", Coreset(**about, sequences=(start, ("-instcombine", "-simplifycfg", "-gvn"))))
    search = ["--specialists", 1, "--random", 0, "--generations", 1, "--children", 40, "--max-length", length]
    programs = ["--compiler", "compilergym", "--programs", "samples/c"]
    cli("coreset", *programs, *search, "--start", tmp_path / "start.json", "-o", tmp_path / "out.json")
    (found,) = load_coreset(tmp_path / "out.json", compilergym).sequences
    assert len(found) == length
    for program in (item.load() for item in select(compilergym, "samples/c")):
        ours, theirs = (compilergym.trial(program, passes, "instructions").best for passes in (found, start))
        assert ours < theirs

"""The generated languages hold their tree in their word order, and nowhere else."""

import itertools
import runpy

import numpy as np
import pytest
from support import ROOT

from hiertx.analysis.clustering import average_linkage

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "planted_tree.py"))


@pytest.mark.parametrize("seed", range(5))
def test_the_word_orders_alone_give_the_whole_tree(seed):
    orders = SCRIPT["word_orders"](np.random.default_rng(seed))
    table = np.array(list(orders.values()))
    assert (np.sort(table) == np.arange(16)).all()
    agreement = (table[:, None] == table[None]).sum(-1)
    assert (np.sort(agreement) == [0, 0, 2, 2, 8, 10, 14, 16]).all()
    assert average_linkage(agreement / 16, list(orders)).clades() == SCRIPT["PLANTED"].clades()


def test_no_two_languages_have_a_letter_in_common(tmp_path):
    SCRIPT["write_corpus"](tmp_path, 0)
    letters = [set(path.read_text(encoding="utf-8").split()) for path in tmp_path.glob("train.*")]
    assert len(letters) == 9 and not any(first & second for first, second in itertools.combinations(letters, 2))

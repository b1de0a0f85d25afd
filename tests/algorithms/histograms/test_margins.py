import functools

import numpy as np

from dpbeam.algorithms.histograms.margins import likeliest


def test_likeliest_cells_against_the_whole_product():
    shares = [np.random.default_rng(size).dirichlet(np.ones(size)) for size in (7, 30, 11)]
    product = functools.reduce(np.multiply.outer, shares).ravel()
    assert likeliest(shares, 25)[0].tolist() == sorted(np.argsort(-product)[:25])
    assert len(likeliest(shares, 10_000)[0]) == len(product)

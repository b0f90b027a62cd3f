import numpy as np

from ridgeline.ranker.model import factors
from ridgeline.tuning.networks import train_networks


def test_a_small_gain_is_learnt_beside_large_errors_that_whole_problems_share():
    random, problems = np.random.default_rng(0), 120
    settings = np.tile([0.0, 1.0], problems)
    rows = np.stack([random.random(problems).repeat(2), settings], axis=1)
    errors = random.normal(0, 0.3, problems).repeat(2) + 0.05 * settings
    networks = train_networks(rows, errors, np.ones(len(rows)), [2] * problems)
    without, with_it = np.log(factors(networks, rows)).reshape(-1, 2).T
    np.testing.assert_allclose(with_it - without, 0.05, atol=0.02)

"""The one selector, on a family whose times are known."""

from dataclasses import replace

import numpy as np
import pytest

from ridgeline.errors import Declined
from ridgeline.ir.sizes import Symbol, less, size
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Family, Regime, Request, Variant
from ridgeline.kernels.families.variants import choose_variants, near, overrule, preferring
from ridgeline.targets.gpus import H100

ROWS = size(Symbol("rows"))
TILES = [16, 128, 1024, 1_000_000]
REQUEST = Request(H100, lambda _: 100)


class Tiled(Family):
    """Its problem is a number of rows, and its schedules are tiles."""

    name = "tiled"
    match = launches = None

    def schedules(self, rows, target):
        return TILES

    def features(self, rows, tiles, request):
        return Features(other_us=[-(-request.expected(rows) // t) * (64 + t) for t in tiles])


def covering(most):
    def calls(value):
        return [replace(REQUEST, supposed={ROWS: value})]

    return Regime(TILES, along=ROWS, calls=calls, most_variants=most)


def chosen(regimes, *sizes):
    variants = choose_variants(Tiled(), ROWS, REQUEST, regimes)
    applying = ([v.schedule for v in variants if v.when.evaluate(lambda _, n=n: n)] for n in sizes)
    return [tile for (tile,) in applying]


def test_by_default_the_fastest_at_the_expected_sizes_serves_all():
    assert chosen(None, 1, 100, 5000) == [128] * 3


def test_each_size_gets_exactly_one_variant_and_a_good_one():
    assert chosen([covering(8)], 0, 16, 100, 128, 5000, 2**30) == [16, 16, 128, 128, 1024, 1024]
    assert set(chosen([covering(8)], *range(3000))) == {16, 128, 1024}
    assert len(set(chosen([covering(2)], *range(3000)))) == 2


def test_regimes_keep_to_their_sizes_and_share_the_kernel_of_a_schedule():
    is_tiny = less(ROWS, 5)
    regimes = [replace(covering(8), when=1 - is_tiny), Regime([1024], is_tiny)]
    assert chosen(regimes, 4, 5, 100, 5000) == [1024, 16, 128, 1024]
    assert len(choose_variants(Tiled(), ROWS, REQUEST, regimes)) == 3


def test_a_regime_without_schedules_declines():
    with pytest.raises(Declined, match="no schedule of tiled fits on h100"):
        chosen([Regime([])])


def test_a_rule_gives_way_only_to_a_clear_gain():
    assert [overrule(np.array([10, other]), usual=0) for other in (9.9, 9.0)] == [0, 1]


@pytest.mark.parametrize(
    ("rows", "running"),
    [(69, "low"), (70, "first"), (80, "first"), (81, "second"), (88, "second"), (89, "high")],
)
def test_a_choice_for_one_size_runs_just_below_it_and_nowhere_else(rows, running):
    (symbol,) = ROWS.symbols
    special = [Variant("first", near({symbol: 80})), Variant("second", near({symbol: 88}))]
    usual = [Variant("low", less(ROWS, 75)), Variant("high", less(74, ROWS))]
    variants = preferring(special, usual)
    assert [v.schedule for v in variants if v.when.evaluate(lambda _: rows)] == [running]

import pytest

from ridgeline.ir.sizes import Symbol, less, size
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.variants import choose_variants, overruled


def test_each_size_gets_exactly_one_variant_and_a_good_one():
    tiles = [16, 128, 1024, 1_000_000]

    def times_us(rows):
        return [-(-rows // tile) * (64 + tile) for tile in tiles]

    variants = choose_variants(size(Symbol("rows")), tiles, times_us, most=8)

    def chosen(rows):
        (tile,) = (v.schedule for v in variants if v.when.evaluate(lambda _: rows) != 0)
        return tile

    assert [chosen(m) for m in (0, 16, 100, 128, 5000, 2**30)] == [16, 16, 128, 128, 1024, 1024]
    assert {chosen(m) for m in range(3000)} == {16, 128, 1024}


@pytest.mark.parametrize("exception", ["new", "large"])
def test_an_exception_takes_only_its_own_sizes(exception):
    rows = size(Symbol("rows"))
    usual = [Variant("small", less(rows, 100)), Variant("large", 1 - less(rows, 100))]
    variants = overruled(usual, Variant(exception, less(rows, 5)))
    chosen = [
        [v.schedule for v in variants if v.when.evaluate(lambda _, n=n: n)] for n in (4, 5, 100)
    ]
    assert chosen == [[exception], ["small"], ["large"]]

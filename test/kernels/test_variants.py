from ridgeline.ir.sizes import Symbol, size
from ridgeline.kernels.families.variants import choose_variants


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

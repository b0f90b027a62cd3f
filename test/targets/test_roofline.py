import pytest

from ridgeline.targets.roofline import Ceilings, estimate_time, floor_time

# A million FLOPs on the vector unit, or a million bytes, take a microsecond.
DEVICE = Ceilings("test", 12, bandwidth_gbps=1000, launch_us=2, peak_tflops={"f32": 1, "f16": 10})
MILLION = 10**6


@pytest.mark.parametrize(
    ("work", "time_us", "bound"),
    [
        ({"flops": {"f16": 100 * MILLION}, "bytes": 5 * MILLION}, 12, "compute"),
        ({"flops": {"f16": 100 * MILLION}, "bytes": 50 * MILLION}, 52, "memory"),
        ({"flops": {}, "bytes": MILLION}, 3, "launch"),
        ({"flops": {"f16": 100 * MILLION, "f32": 20 * MILLION}, "bytes": 0}, 22, "compute"),
        ({"flops": {"fp8": 100 * MILLION}, "bytes": 0}, 12, "compute"),
        # The thirteenth workgroup takes a second wave to itself.
        ({"flops": {"f32": 13 * MILLION}, "bytes": 0, "workgroups": 13}, 26, "compute"),
        ({"flops": {}, "bytes": 10 * MILLION, "workgroups": 1}, 42, "memory"),
        ({"flops": {}, "bytes": 10 * MILLION, "workgroups": 4}, 12, "memory"),
    ],
)
def test_work_takes_the_time_of_what_bounds_it(work, time_us, bound):
    assert estimate_time(DEVICE, **work) == (pytest.approx(time_us), bound)


def test_a_floor_has_no_partial_wave_but_cannot_split_a_result():
    def floor_us(parallelism):
        work = {"flops": 12 * MILLION, "contraction_flops": 0, "bytes": 0, "unit": "f32"}
        return floor_time(DEVICE, **work, parallelism=parallelism).time_us

    assert [floor_us(1), floor_us(12), floor_us(13)] == pytest.approx([146, 14, 14])


def test_counts_past_the_range_of_floats_give_a_finite_time():
    assert estimate_time(DEVICE, flops={"f32": 10**400}, bytes=10**400).time_us < float("inf")

import pytest

from ridgeline.bench import tables
from ridgeline.bench.plot import write_plot
from ridgeline.formats.results import CaseResult, Measurement, Setting
from ridgeline.measure.operators import problem_of


def case(m, torch_us, our_us, schedule="tiles"):
    status = "ok" if our_us else "wrong"
    measurements = (
        Measurement(backend="torch", ours=False, status="ok", latency_us=torch_us),
        Measurement(
            backend="ours", ours=True, status=status, latency_us=our_us, schedules=(schedule,)
        ),
    )
    return CaseResult("gemm", {"m": m, "n": 1000, "k": 1000}, 0, measurements)


RESULTS = tables.results_of(
    command="",
    setting=Setting(
        target="h100", device="card", clock="kernel", versions={}, backends=("torch", "ours")
    ),
    baseline="torch",
    cases=(case(1000, 80.0, 10.0), case(2000, 10.0, 20.0), case(3000, 10.0, None)),
)


def test_the_summary_compares_only_the_cases_that_passed():
    assert list(tables.summarize(RESULTS)) == [
        "ours against torch, 2 cases: geometric mean 2.000, minimum 0.500 at 2000x1000x1000",
        "Ridgeline passed 2 of 3 cases.",
    ]


def test_csv_figures_and_text_that_looks_like_a_formula():
    metrics = map(tables.find_metric, ["best_config", "speedup", "tflops", "gbps"])
    columns = tables.columns(["ours"], ["ours"], list(metrics), "torch")
    result = case(1000, 80.0, 10.0, schedule="=a,b")
    table = tables.CsvTable([problem_of(result)], columns)
    assert next(table.header()).endswith("ours-speedup,ours-tflops,ours-gbps,ours-schedule")
    assert next(table.row(result)) == 'gemm,1000,1000,1000,f16,tn,none,none,8,200,600,"\'=a,b"'


@pytest.mark.sweep
def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    write_plot(RESULTS, tmp_path / "plot.svg")
    assert "speedup over torch" in (tmp_path / "plot.svg").read_text()

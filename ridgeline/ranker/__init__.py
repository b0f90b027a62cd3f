"""What was learnt from timings: the constants of analytic times, and corrections to those times."""

from pathlib import Path

SHIPPED = Path(__file__).with_name("ranker.npz")

"""The tuner, and the collection of the measurements that train the ranker."""

from pathlib import Path

SHIPPED_RECORDS = sorted(Path(__file__).with_name("records").glob("*.json.gz"))

import logging
import time

import ridgeline
from ridgeline.driver import progress
from support.commands import DOUBLE


def test_a_long_compilation_says_what_it_is_working_on_until_it_ends(monkeypatch, caplog):
    monkeypatch.setattr(progress, "INTERVAL_S", 0.01)
    with caplog.at_level(logging.WARNING, "ridgeline"):
        ridgeline.compile(DOUBLE)
        assert "where IREE generates the code of main_dispatch_0_elementwise_D_f32" in caplog.text
        time.sleep(0.05)
        caplog.clear()
        time.sleep(0.05)
    assert not caplog.text

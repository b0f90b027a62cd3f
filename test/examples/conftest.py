import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
_MODULES = {"onnx": "onnx", "torch": "torch", "turbine": "iree.turbine"}


@pytest.fixture
def example():
    """Runs a script as a user would, or skips the test if one of `extras` is not installed."""

    def run(script, *arguments, extras):
        for extra in extras:
            if importlib.util.find_spec(_MODULES[extra]) is None:
                pytest.skip(f"needs: pip install 'ridgeline[{extra}]'")
        command = [sys.executable, EXAMPLES / script, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run

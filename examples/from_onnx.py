"""Takes an ONNX file to a .vmfb for this machine, and reports its measured costs.

Needs: pip install 'ridgeline[onnx]'
"""

import argparse
from pathlib import Path

import ridgeline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument("folder", type=Path, help="receives the module and a report")
    parser.add_argument("inputs", nargs="*", help="one for each input, such as 2x128xi64")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    vmfb = options.folder / "model.vmfb"
    ridgeline.compile(options.model, target=ridgeline.local_target()).save(vmfb)

    costs, measurement = ridgeline.measure_module(vmfb, inputs=options.inputs)
    for path in ("-", options.folder / "model.html"):
        ridgeline.report.write(costs, path, measurement)


if __name__ == "__main__":
    main()

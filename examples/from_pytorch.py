"""Takes a PyTorch module to a .vmfb for this machine, checks it, and reports its measured costs.

Needs: pip install 'ridgeline[torch]'
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import ridgeline


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives the module, its weights and a report")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    vmfb, weights = folder / "model.vmfb", folder / "model.irpa"

    torch.manual_seed(0)
    model = FeedForward(256).half().eval().requires_grad_(False)
    x = torch.randn(300, 256).half()

    # Known bounds let Ridgeline leave out the kernels for other sizes.
    shapes = {"x": {0: torch.export.Dim("batch", max=8192)}}
    compiled = ridgeline.compile(model, x, dynamic_shapes=shapes, target=ridgeline.local_target())
    compiled.save(vmfb)  # The weights go beside it.

    actual = torch.from_numpy(ridgeline.load(vmfb, parameters=weights).main(x.numpy()))
    torch.testing.assert_close(actual, model(x), rtol=0.01, atol=0.01)
    print(f"{vmfb} matches PyTorch to {(actual - model(x)).abs().max():.0e}\n")

    costs, measurement = ridgeline.measure_module(
        vmfb, inputs=["300x256xf16"], parameters=[str(weights)]
    )
    for path in ("-", folder / "model.html"):
        ridgeline.report.write(costs, path, measurement)


if __name__ == "__main__":
    main()

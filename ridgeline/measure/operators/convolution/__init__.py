"""Windows that slide over images, as PyTorch models export them: conv, depthwise and pool."""

from ridgeline.measure.operators.convolution.convolutions import Conv, Depthwise
from ridgeline.measure.operators.convolution.pools import Pool
from ridgeline.measure.operators.convolution.sliding import Sliding

__all__ = ["Conv", "Depthwise", "Pool", "Sliding"]

"""Depthwise convolution and pooling: windows that slide over an image, without matrix cores."""

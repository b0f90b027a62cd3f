"""Tiles: what matrix kernels are written in, from global memory to registers and back."""

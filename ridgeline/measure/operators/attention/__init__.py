"""Attention, as the programs that PyTorch models export: attention and decode_attention."""

from ridgeline.measure.operators.attention.operators import Attention, DecodeAttention

__all__ = ["Attention", "DecodeAttention"]

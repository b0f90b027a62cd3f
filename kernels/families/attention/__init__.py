"""Fused attention: both products and the softmax between them, in one kernel."""

"""Independent work of one family, side by side in each launch."""

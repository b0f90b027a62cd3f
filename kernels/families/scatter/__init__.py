"""Updates of a tensor in place at computed indices, such as the rows of a KV cache."""

"""A gemm of a few rows by many weights, which go from memory straight to registers."""

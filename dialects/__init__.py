"""The `ridge` ops and attributes; source locations, reflection data and MLIR's own dialects."""

"""Benchmarks of operators, of compiled modules and of whole models."""

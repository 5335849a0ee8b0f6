"""The CPU and CUDA implementations of the solver's array operations."""

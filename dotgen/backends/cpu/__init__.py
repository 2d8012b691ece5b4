"""The CPU routes: compiled kernels, BLAS and the NumPy fallback."""

"""Fit the weights of the cost model in kernels/cpu/plan/weights.h to this processor."""

"""An einsum and dot-general engine with its own CPU and CUDA kernels."""

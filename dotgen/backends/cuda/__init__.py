"""The CUDA routes, compiled by NVRTC and launched through CuPy."""

"""Kernel sources. The CUDA headers are installed, because NVRTC compiles them at run time."""

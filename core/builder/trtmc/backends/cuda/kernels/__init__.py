"""Triton kernels. Names in capitals are compile-time constants."""

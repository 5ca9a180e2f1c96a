"""Threads, compilation options, array kernels and atomic writes."""

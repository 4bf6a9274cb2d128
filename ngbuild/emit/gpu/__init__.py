"""Kernels for GPUs: schedules in the loop IR, a printer for C dialects, and CUDA's compiler."""

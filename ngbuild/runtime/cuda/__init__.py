"""Run CUDA artifacts through PyCUDA, which is imported when the first is loaded."""

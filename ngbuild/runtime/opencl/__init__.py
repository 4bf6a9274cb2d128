"""Run OpenCL artifacts through pyopencl, which is imported when the first is loaded."""

"""Measure artifacts, alone or beside other engines. `ngbuild bench` and benchmarks/ use this."""

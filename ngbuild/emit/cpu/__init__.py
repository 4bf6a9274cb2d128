"""The CPU backend: schedules, an LLVM printer, and the linker."""

"""The functions that workers run: each takes a `Call`, and may return JSON-able facts.

An action's key holds the source of all that its module imports. That is why each has a module of
its own: a change to the code generator must not look like a change to the linker.
"""

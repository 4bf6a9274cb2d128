"""Look inside a build: what `ngbuild show`, `verify` and `report` are made of.

All of it is read from the store, so what is shown is what was built.
"""

"""Check an artifact against a reference, and trace a difference to its cause.

This knows nothing of the build system, whose `verify` task calls it.
"""

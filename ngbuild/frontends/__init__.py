"""Readers that turn model files into the IR."""

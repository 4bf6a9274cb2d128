"""Load and run artifacts."""

"""Make for neural networks."""

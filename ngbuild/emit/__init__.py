"""Code generation: the loop IR, its maths library, and the backends."""

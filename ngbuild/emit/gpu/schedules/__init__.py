"""How each anchor's work is shared among blocks of threads."""

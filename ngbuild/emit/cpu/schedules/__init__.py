"""How each anchor is looped over on a CPU: tasks, blocks, register tiles and vectors."""

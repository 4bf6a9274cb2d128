"""The target `numpy`. This file imports nothing, so that the loader needs numpy alone."""

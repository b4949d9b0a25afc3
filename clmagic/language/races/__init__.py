"""The checker's build: a checked build that also finds races, divergent barriers and unset local memory."""

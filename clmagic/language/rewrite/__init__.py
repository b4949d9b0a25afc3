"""Rewrites a source into its checked build, in which stray accesses are caught, loops can be stopped, and hooks run."""

"""Checked builds: a source rewritten so that stray accesses are caught, and loops can be stopped."""

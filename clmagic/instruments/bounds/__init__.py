"""Bounds checks, which find stray and misaligned accesses and let a loop be stopped."""

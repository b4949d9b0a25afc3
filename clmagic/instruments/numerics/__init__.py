"""Arithmetic notes: where a kernel made a NaN, overflowed, or otherwise lost a number."""

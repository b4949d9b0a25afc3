"""Kernels and their launches: turns a call into a Plan, and sends it to the guard or the device."""

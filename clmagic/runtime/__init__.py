"""Devices, contexts, driver quirks and everything that depends on the operating system."""

"""Runs a kernel on abstract values, to find what each pointer leads into, and what accesses and branches depend on."""

"""Runs a kernel on abstract values, to find what its accesses and branches may depend on."""

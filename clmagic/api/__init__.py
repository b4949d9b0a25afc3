"""Program, Kernel and Launch: what Python callers, and the magics, make their requests with."""

"""Searches macros and launch sizes for the quickest version of a kernel that is right."""

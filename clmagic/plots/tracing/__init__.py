"""Draws pictures of a Trace."""

"""Prepared launches, their execution, and the Run that records it."""

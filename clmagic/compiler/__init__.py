"""Gathers sources and their headers, has drivers build them, and reads the logs."""

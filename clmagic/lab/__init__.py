"""Checking and measuring launches."""

"""Traced builds: checked builds that also count and log each access."""

"""Turns Python values into the arguments of a launch. Everything is validated here, before any data moves."""

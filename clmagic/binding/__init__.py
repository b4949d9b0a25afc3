"""Python values as the arguments of a launch. Everything is checked here, before any data moves."""

"""What to run, as plain data, and the passes that turn one Plan into another."""

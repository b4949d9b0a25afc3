"""Worker processes, which can be lost at no cost to the notebook, and their protocol."""

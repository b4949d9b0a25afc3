"""Shows, without running it, that one launch of a kernel keeps inside its arrays and ends, whatever they hold."""

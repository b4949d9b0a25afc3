"""Which launches are checked or isolated, and what a fault means."""

"""Where array data lives, and how it moves between the host and devices."""

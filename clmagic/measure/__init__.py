"""Times a launch on copies of its arrays."""

"""The parts of a Trace: recording it, what a GPU would make of it, and putting that into words."""

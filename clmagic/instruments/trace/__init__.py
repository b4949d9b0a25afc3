"""The tracer, which counts every access of a launch, and logs those of some groups."""

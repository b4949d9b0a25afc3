"""Source text to a typed tree: preprocessing, libclang, and the layouts of types."""

"""From source text to built programs, diagnostics and kernel signatures."""

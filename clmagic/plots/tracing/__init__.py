"""Pictures of a Trace."""

"""The recorder of values: what one group computes, statement by statement, and which inputs flow into an element."""

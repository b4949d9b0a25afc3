"""The flags of `%%cl` and of `.cl` files: their table, their grammar, and their evaluation."""

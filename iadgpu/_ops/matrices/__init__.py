"""Distance and Gram matrices."""

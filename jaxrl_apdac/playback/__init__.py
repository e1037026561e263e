"""Playing saved policies again: scores, videos and attention."""

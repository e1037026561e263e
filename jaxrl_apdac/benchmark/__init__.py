"""Speed and memory, beside the ceilings and a peer."""

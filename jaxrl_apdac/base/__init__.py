"""What every other layer shares: types, settings, checks and the user's own code."""

"""Each paper's settings, and the agents and environments that they describe."""

"""The control tasks, on which APRiL trains with DDPG."""

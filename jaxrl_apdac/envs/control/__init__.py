"""The control tasks that this library simulates and draws for APRiL."""

"""Convolution, pooling and layer norm, in the form that is fastest on each device."""

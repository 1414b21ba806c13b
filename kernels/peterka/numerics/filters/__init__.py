"""The kernels of the state-space filters."""

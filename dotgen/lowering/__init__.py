"""From nodes with shapes to the extents and strides that a backend sees."""

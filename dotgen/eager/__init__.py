"""One einsum on arrays, compiled whole or in slices so that it fits in memory."""

"""`strip_exponent=True`: an einsum as calls on pairs, with each value kept in range by a power of two."""

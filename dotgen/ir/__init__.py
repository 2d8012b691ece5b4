"""The graph of nodes that the passes rewrite."""

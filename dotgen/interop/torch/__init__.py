"""torch tensors in and out. Imported when the first tensor is seen."""

from dotgen.interop.torch.einsum import contract
from dotgen.interop.torch.graphs import run_graph
from dotgen.interop.torch.tensors import lend, outline

__all__ = ["contract", "lend", "outline", "run_graph"]

"""JAX arrays in and out. Imported when the first one is seen."""

from dotgen.frameworks.jax.eager import adopted, placeholder, plain_view
from dotgen.frameworks.jax.primitive import call
from dotgen.frameworks.jax.stripping import stripped
from dotgen.frameworks.jax.weak_types import blank, settings, typed

__all__ = ["adopted", "blank", "call", "placeholder", "plain_view", "settings", "stripped", "typed"]

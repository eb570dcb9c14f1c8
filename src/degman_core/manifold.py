"""S_deg: how far a frame's embedding lies from the prototype of healthy frames."""

from typing import Any


def s_deg(embeddings: Any, prototype: Any) -> Any:
    """The cosine distance, for one embedding or rows of them, in NumPy or torch."""
    return 1 - embeddings @ (prototype / (prototype @ prototype) ** 0.5)

"""Finding old messages and remembered facts: by their words, and with an embedder by meaning."""

from callboard.harness.recall.embedder import Embedder, Vector
from callboard.harness.recall.index import Index
from callboard.harness.recall.lexical import rank

__all__ = ["Embedder", "Index", "Vector", "rank"]

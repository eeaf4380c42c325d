"""The cast, one actor per file, and the tree that supervises them."""

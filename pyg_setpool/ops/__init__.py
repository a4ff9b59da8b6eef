"""The three primitives on variable-size sets (sort, attend and sketch), and their backends."""

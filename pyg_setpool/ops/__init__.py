"""The primitives on ragged sets, and the choice of the backend that runs them."""

"""For each kind of data, the dataset that training reads, and the schema that makes it."""

"""From flags, config files and arguments to `Settings`, and what the terminal shows."""

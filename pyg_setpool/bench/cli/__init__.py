"""The commands' Python interface, their options and their terminal output."""

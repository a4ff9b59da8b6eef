"""Plan the folds, and train them in this process, in workers or on ranks."""

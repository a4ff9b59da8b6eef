"""Tables, and the labels, groups and folds that they hold."""

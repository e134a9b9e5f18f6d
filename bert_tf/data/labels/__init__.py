"""What a column of labels means to a classifier or a regressor: classes, sets of classes or amounts."""

"""Named-entity recognition: a tag for each word."""

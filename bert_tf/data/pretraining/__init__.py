"""Raw text to pretraining examples: corpus, sentences, token store, pairs, masks, records."""

"""Text to token ids: the tokenizer, vocabularies, truncation and windows."""

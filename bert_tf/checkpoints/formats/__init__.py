"""Other libraries' checkpoint formats, one module each."""

"""Plain text: decoding, search terms, sentences and the formatting of numbers."""

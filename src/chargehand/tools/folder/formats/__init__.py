"""One parser for each kind of file: bytes in, a Document out. Each imports its library when first used."""

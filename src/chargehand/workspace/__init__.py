"""The files that workers may read and write: scope, documents, search and git."""

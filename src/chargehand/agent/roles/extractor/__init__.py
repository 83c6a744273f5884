"""The role that fills in a schema's fields from a document."""

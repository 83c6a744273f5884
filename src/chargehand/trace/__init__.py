"""Views of a journal. Nothing here keeps a record of its own."""

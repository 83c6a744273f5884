"""Views of a journal: results, updates, spans, metrics and diagnoses. They only read, and store nothing."""

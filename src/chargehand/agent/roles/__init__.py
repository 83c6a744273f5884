"""One class for each job that a model does: worker, planner, synthesizer, verifier and extractor."""

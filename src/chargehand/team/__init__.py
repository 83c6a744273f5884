"""What users write: workers, supervisors and team files, and the running of them."""

"""A seeded simulator of the core. Run it with `python -m tests.simulation --seeds 100000 --jobs 2`."""

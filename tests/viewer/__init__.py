"""A package, so that the browser is closed when the tests of this folder end."""

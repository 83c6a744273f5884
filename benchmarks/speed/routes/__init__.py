"""One program for each route, run in that route's environment. It takes a job as JSON and prints its figures."""

"""The viewer: a local web page, and a report in one file."""

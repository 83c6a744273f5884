"""`Supervisor`, stored runs, the loading of team files and the built-in teams."""

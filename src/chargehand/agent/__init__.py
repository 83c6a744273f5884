"""What is said to a model and how its reply is read: roles, prompts, plans and evidence."""

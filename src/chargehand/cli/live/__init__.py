"""The live view: the progress that a person sees, and the requests that they answer, while a run goes on."""

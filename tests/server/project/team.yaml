name: desk
description: Does as its inputs say.
workers:
  do: {function: "jobs:do"}

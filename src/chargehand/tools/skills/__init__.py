"""Skills: folders with a `SKILL.md`, which a worker loads when its task calls for one."""

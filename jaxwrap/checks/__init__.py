"""Finding what an env or a pipeline gets wrong: before a run, and during one."""

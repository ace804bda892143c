"""`pipe` and what it builds: checked and compiled envs, their states, configs and text form."""

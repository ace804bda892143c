"""What a user implements: an env, a wrapper, a transform or a stage."""

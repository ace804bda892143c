"""Many environments at once: auto-reset, `vectorize`, running statistics and `rollout`."""

"""Running pipelines: rollouts, their statistics, and transforms over recorded data."""

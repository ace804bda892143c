"""Environments, transforms and `pipe`, with the guarantees that they all share."""

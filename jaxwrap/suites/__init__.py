"""Environments, in: one file for each outside suite."""

"""Simulators outside JAX, as batches that reset themselves."""

"""Stages that step, reset or batch the inner env, which a triple cannot."""

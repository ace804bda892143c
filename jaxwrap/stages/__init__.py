"""Stages that step or reset the inner env themselves, which a triple cannot."""

"""Pipelines and transforms, out: for code that expects another interface."""

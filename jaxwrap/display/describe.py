"""Spaces, specs and pipelines as text."""

from typing import Any

from jaxwrap.core.env import Spec
from jaxwrap.core.pipeline import Pipeline
from jaxwrap.core.stage import stage_name
from jaxwrap.tree import named_leaves


def describe(subject: Any) -> Any:
    """A space, a spec or a pipeline as text.

    >>> print(jw.describe({"x": jw.Discrete(2)}))
      x  Discrete(2)
    """
    if isinstance(subject, Pipeline):
        names = [subject.name, *map(stage_name, subject.stages)]
        return "\n".join(f"{n}\n{describe(p.spec)}" for n, p in zip(names, subject.lineage()))
    tree = vars(subject) if isinstance(subject, Spec) else subject
    return "\n".join(f"  {path}  {leaf}" for path, leaf in named_leaves(tree))

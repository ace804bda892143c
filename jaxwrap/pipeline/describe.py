"""The table of a space, a spec or an env."""

from jaxwrap.core.env import Env
from jaxwrap.core.spec import Spec
from jaxwrap.pipeline.pipe import pipe
from jaxwrap.spaces import Space
from jaxwrap.spaces.table import Description, Row, lines_of


def describe(subject: Space | Spec | Env) -> Description:
    """A space, a spec or a pipeline, to print or to show in a notebook.

    A pipeline has a row for each stage, with what that stage changed marked.

    >>> jw.describe({"gear": jw.Discrete(4), "camera": jw.Box(shape=(8, 8), dtype="uint8")})
    camera  uint8[8, 8] in [0, 255]
    gear    int32[] one of 4
    """
    if isinstance(subject, Spec):
        return subject.table()
    if isinstance(subject, Env):
        return pipe(subject).table()
    return Description([Row("", {"": lines_of(subject, subject)})])

"""The table of a space, a spec, an env or some stages."""

from collections.abc import Sequence
from typing import Any

from jaxwrap.core.env import Env
from jaxwrap.core.spec import Spec
from jaxwrap.core.stage import Stage
from jaxwrap.pipeline.pipe import StageLike, lifted, pipe
from jaxwrap.pipeline.stand_in import on_spec
from jaxwrap.spaces import Space
from jaxwrap.spaces.table import Description, Row, lines_of


def describe(
    subject: Space | Spec | Env | StageLike | Sequence[StageLike], spec: Spec | None = None
) -> Description:
    """A space, a spec, a pipeline or some stages, to print or to show in a notebook.

    A pipeline has a row for each stage, with only the fields that this stage changed.

    Args:
        subject: What to show. Stages are one, a chain or a list, with no env under them.
        spec: What those stages run on. Without it, only their names are known.

    >>> jw.describe({"gear": jw.Discrete(4), "camera": jw.Box(shape=(8, 8), dtype="uint8")})
    camera  uint8[8, 8] in [0, 255]
    gear    int32[] one of 4
    """
    if isinstance(subject, Spec):
        return subject.table()
    if isinstance(subject, Env):
        return pipe(subject).table()
    stages: Any = subject if isinstance(subject, list | tuple) else [subject]
    if spec is not None:
        first, *rows = on_spec(spec, stages).table().rows
        return Description([first._replace(title="spec"), *rows])
    if any(callable(x) or isinstance(x, Stage) for x in stages):
        return Description([Row(repr(stage), {}) for stage in lifted(stages)])
    return Description([Row("", {"": lines_of(subject)})])

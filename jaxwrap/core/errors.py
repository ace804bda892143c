"""Errors that say which stage is at fault."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def blame(culprit: object) -> Iterator[None]:
    """Put a stage's name in front of the errors that it raises."""
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, TypeError):
            if not str(error).startswith(str(culprit)):
                error.args = (f"{culprit}: {error}",)
        else:
            error.add_note(f"Raised by {culprit}.")
        raise


class Misplaced(ValueError):
    """The stage may not stand where it does."""


class NeedsSingleEnv(Misplaced):
    """It must come before `autoreset` and `vectorize`."""


class NeedsBatch(Misplaced):
    """It must come after `vectorize`."""


class NeedsWholeGames(Misplaced):
    """It must come before `episodic_life`."""


class Privileged(Exception):
    """A stage with no env under it cannot know what it puts at this `path` of the observation."""

    def __init__(self, path: list[str]):
        self.path = path

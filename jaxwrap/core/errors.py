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


class NeedsSingleEnv(ValueError):
    """The stage must come before `autoreset` and `vectorize`."""


class NeedsBatch(ValueError):
    """The stage must come after `vectorize`."""

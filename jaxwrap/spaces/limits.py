"""The largest things that a transform makes, so that a slip is refused before it fills memory."""

MOST_ELEMENTS = 2**28
"""In one field of one env, or in what is remembered of it."""
MOST_FLAT = 2**26
"""The length of a flattened vector, whose bounds are stored in full."""
MOST_ONE_HOT = 2**22
"""The elements of a `Discrete` times its categories, where it is flattened."""
MOST_BINS = 2**24
"""For one element of an action. Past it, float32 cannot tell neighbouring bins apart."""
MOST_SIDE = 2**14
"""The height or width of a resized image."""
MOST_HISTORY = 2**10
"""The steps of a stack or a delay."""
MOST_REMEMBERED = 2**13
"""Those steps times the fields. Each is an array in the state, and takes time to compile."""


def require_at_most(most: int, count: int, what: str, remedy: str) -> None:
    if count > most:
        raise ValueError(f"that makes {count:,} {what}, and the limit is {most:,}; {remedy}")

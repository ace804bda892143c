"""One spec that holds for several values of an option."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from jaxwrap.core.spec import Spec
from jaxwrap.spaces import Leaf
from jaxwrap.spaces.leaves import reshaped


def hull(specs: Sequence[Spec]) -> Spec:
    """Holds what any of the specs may show, and only the actions that all of them take."""
    layouts = [jax.tree.map(lambda x: (type(x), x.shape, x.dtype), spec.spaces) for spec in specs]
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError("its spaces have other shapes or dtypes for other values")

    def combined(name: str, widen: bool) -> object:
        def leaf(*leaves: Leaf) -> Leaf:
            lows, highs = zip(*(x.bounds for x in leaves))
            low = functools.reduce(np.minimum if widen else np.maximum, lows)
            high = functools.reduce(np.maximum if widen else np.minimum, highs)
            return reshaped(leaves[0], low, high, leaves[0].shape)

        return jax.tree.map(leaf, *(spec.spaces[name] for spec in specs))

    longest = max(specs, key=lambda spec: spec.max_steps or np.inf)
    spaces = {
        name: combined(name, name != "action" or longest.clips_actions) for name in longest.spaces
    }
    variants = dict.fromkeys(each for spec in specs for each in spec.variants or [spec])
    return longest.replace(**spaces, variants=tuple(variants) if len(variants) > 1 else ())

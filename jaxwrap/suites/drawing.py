"""What the suites' renderers draw, as pixels."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxwrap.suites.common import require


def no_renderer(suite: str, env: object) -> NotImplementedError:
    return NotImplementedError(
        f"{suite} draws no picture of {type(env).__name__}; add a jw.Wrapper that defines "
        "render(self, state), or see the observations with jw.plot_trajectory"
    )


def figure_pixels(draw: Callable[[], Any], dpi: float) -> np.ndarray:
    """The pyplot figure that `draw` makes, which is then closed. The caller's own stay open."""
    pyplot = require("matplotlib.pyplot", "plot")
    before = set(pyplot.get_fignums())
    # These renderers are written for a person at a screen: they print, and show their figure.
    with pyplot.ioff(), warnings.catch_warnings(), contextlib.redirect_stdout(None):
        warnings.filterwarnings("ignore", ".*non-interactive")
        try:
            draw()
            file = io.BytesIO()
            # A notebook's settings would crop each frame to a size of its own.
            with pyplot.rc_context({"savefig.bbox": "standard"}):
                pyplot.gcf().savefig(file, format="tiff", dpi=dpi, facecolor="white")
        finally:
            for number in set(pyplot.get_fignums()) - before:
                pyplot.close(number)
    return _pixels(file)


def new_axes() -> Any:
    return require("matplotlib.pyplot", "plot").subplots(figsize=(5, 5))[1]


def svg_pixels(svg: str) -> np.ndarray:
    resvg = require("resvg_py", "plot")
    # Text in a font that the machine lacks falls back to the serif family, or else vanishes.
    font = "DejaVu Sans"
    file = require("matplotlib.font_manager", "plot").findfont(font)
    fonts = {"font_files": [str(file)], "serif_family": font}
    return _pixels(io.BytesIO(resvg.svg_to_bytes(svg, background="white", dpi=96, **fonts)))


def _pixels(file: io.BytesIO) -> np.ndarray:
    return np.asarray(require("PIL.Image", "plot").open(file).convert("RGB"))

"""Looking at spaces, pipelines and trajectories. Plotting libraries load on first use."""

from jaxwrap.display.describe import describe

__all__ = ["describe"]

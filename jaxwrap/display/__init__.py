"""Looking at spaces, pipelines and trajectories. Plotting libraries load on first use."""

from jaxwrap.display.describe import describe
from jaxwrap.display.plots import plot_stages, plot_trajectory
from jaxwrap.display.video import gif

__all__ = ["describe", "gif", "plot_stages", "plot_trajectory"]

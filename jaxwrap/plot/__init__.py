"""Figures and GIFs. Plotting libraries load on first use."""

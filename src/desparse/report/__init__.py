"""Plots, the text summary, the HTML report and the result files."""

# Only these plots need Matplotlib, which takes longer to import than a report takes to write.
lazy from desparse.report.plots import plot_coefficients, plot_heatmap, plot_network, plot_qq, plot_sites

__all__ = ["plot_coefficients", "plot_heatmap", "plot_network", "plot_qq", "plot_sites"]

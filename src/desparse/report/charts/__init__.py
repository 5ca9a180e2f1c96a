"""Each plot is computed once as a `Chart`, which Matplotlib or the report's SVG renderer then draws."""

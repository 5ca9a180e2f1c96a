site_name: desparse
site_description: Intervals, p-values and networks for high-dimensional regression on data split across sites
theme: readthedocs
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
nav:
  - index.md
  - Guide:
      - tutorial.md
      - methods.md
      - tables.md
      - analysis.md
      - huber.md
      - scale.md
      - studies.md
      - migrating.md
  - Reference:
      - python.md
      - command.md
      - formulas.md
      - architecture.md
  - Evidence:
      - papers.md
      - calibration.md
      - performance.md

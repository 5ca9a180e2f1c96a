"""Run every benchmark of speed and memory, and print their Markdown tables.

    python benchmarks/run.py [--data FOLDER]

It installs the other tools on first use. FOLDER holds `tcga.parquet`. Run it on an idle machine.
"""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--data", type=Path)
data = parser.parse_args().data
data_arguments = ["--data", data] if data else []
for script, *arguments in [
    ["solvers.py", *data_arguments],
    ["fits.py"],
    ["command.py", *data_arguments],
    ["reading.py"],
    ["scale.py", "csv", "parquet", "workers"],
    ["sweep.py"],
    *([["masking.py", "--only", "masking", *data_arguments]] if data else []),
]:
    print(f"\n## {script}\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)

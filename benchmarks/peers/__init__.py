"""The other tools, in separate environments because they pin older versions of our dependencies.

`run_script` runs a Python or R script of this directory with the matching interpreter. The first use
installs it under `.peers/`, which needs `uv` for Python and `micromamba` for R.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

SCRIPTS = Path(__file__).parent
ENVIRONMENTS = SCRIPTS.parents[1] / ".peers"
PYTHON_PACKAGES = ["skglm", "hidimstat", "econml"]
R_PACKAGES = ["r-glassofast"]
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"]


def ensure_python() -> Path:
    """The interpreter that has the Python peers, installed on first use."""
    directory = ENVIRONMENTS / "python"
    interpreter = directory / "bin" / "python"
    if not interpreter.exists():
        _create_environment(
            directory,
            ["uv", "venv", "--python", sys.executable, directory],
            ["uv", "pip", "install", "--python", interpreter, *PYTHON_PACKAGES],
        )
    return interpreter


def ensure_rscript() -> Path:
    """The Rscript that has the R peers, installed on first use."""
    directory = ENVIRONMENTS / "r"
    interpreter = directory / "bin" / "Rscript"
    if not interpreter.exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        _create_environment(
            directory, ["micromamba", "create", "--yes", "--prefix", directory, *channel, *R_PACKAGES]
        )
    return interpreter


def run_script(script: str, *arguments: object, thread_count: int = 1) -> str:
    """Run a peer's script on `thread_count` threads, and return its standard output."""
    interpreter = ensure_rscript() if script.endswith(".R") else ensure_python()
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(thread_count))
    command = [str(part) for part in (interpreter, SCRIPTS / script, *arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def solve_problems(script: str, problems: Sequence[dict], *arguments: object) -> list[dict]:
    """Pass named arrays to a Python peer's script, and return its output arrays for each problem."""
    with tempfile.TemporaryDirectory() as directory:
        for index, problem in enumerate(problems):
            np.savez(Path(directory, f"{index}.problem.npz"), **problem)
        run_script(script, directory, *arguments)
        return [dict(np.load(Path(directory, f"{index}.fit.npz"))) for index in range(len(problems))]


def _create_environment(directory: Path, *commands: list) -> None:
    if shutil.which(commands[0][0]) is None:
        raise SystemExit(f"Setting up {directory} needs {commands[0][0]}. Install it, and run this again.")
    print(f"Setting up {directory}", file=sys.stderr)
    try:
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)  # a partial environment must not be reused
        raise

"""Runs the `xlac` command for the package's functions."""

import os
import subprocess
import sys


def run_command(*arguments: str | os.PathLike[str]) -> str:
    """What it prints. Its error becomes an exception."""
    result = subprocess.run([sys.executable, "-m", "xlac", *arguments], capture_output=True, encoding="utf-8")
    if result.returncode:
        raise RuntimeError(result.stderr.strip())
    return result.stdout

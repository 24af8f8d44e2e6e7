"""Finds the third-party programs and packages, or says how to get them."""

import importlib
import shutil
from types import ModuleType


class Missing(Exception):
    """Says which program, package or data a part of the benchmark needs."""


def program(name: str, source: str) -> str:
    if (path := shutil.which(name)) is None:
        raise Missing(f"This part of the benchmark needs `{name}` on PATH. It comes with {source}.")
    return path


def package(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Missing(f"This part of the benchmark needs {name} ({error}): pip install -e '.[benchmarks]'") from error

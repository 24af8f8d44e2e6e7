"""The files that hold the peers' results, one for each group of runs."""

import importlib.metadata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "recorded"
COLUMNS = ["peer", "batching", "form", "problem", "seed", "measure", "cost"]


def path(name: str) -> Path:
    return FOLDER / f"{name}.parquet"


@cache
def read(name: str) -> pd.DataFrame:
    return pd.read_parquet(path(name)) if path(name).exists() else pd.DataFrame(columns=COLUMNS)


def write(name: str, table: pd.DataFrame, packages: Iterable[str]) -> None:
    """Replace the file in one step, noting the versions of the packages."""
    table.attrs = {package: importlib.metadata.version(package) for package in packages}
    FOLDER.mkdir(exist_ok=True)
    table.to_parquet(partial := path(name).with_suffix(".partial"), compression="zstd", index=False)
    partial.replace(path(name))
    read.cache_clear()


def versions(name: str) -> str:
    return ", ".join(f"{package} {version}" for package, version in read(name).attrs.items())

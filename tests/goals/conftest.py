import pytest

from tests.goals.aquifer import Aquifer


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def aquifer():
    return Aquifer()

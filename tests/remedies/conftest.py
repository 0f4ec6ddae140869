import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)

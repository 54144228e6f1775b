import pytest


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """These tests compare runs exactly, which a GPU's kernels and mixed precision do not allow."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)

import pytest

from support import toy


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTMC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def family(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTMC_FAMILY_PATH", str(tmp_path / "families"))
    return toy.write_family(tmp_path / "families")


@pytest.fixture
def model(tmp_path, family):
    return toy.write_checkpoint(tmp_path / "tiny-toy")


@pytest.fixture
def output(tmp_path):
    """A bundle's path, alone in its folder."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "x.bundle"


@pytest.fixture
def hub(tmp_path, monkeypatch, family):
    import huggingface_hub
    from huggingface_hub import constants
    from huggingface_hub.utils import _http

    from support.mock_hub import MockHub

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)
    mock = MockHub()
    huggingface_hub.set_client_factory(mock.client)
    yield mock
    huggingface_hub.set_client_factory(_http.default_client_factory)

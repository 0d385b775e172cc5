import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Save text or bytes under a name in an empty working folder, and return the name."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save

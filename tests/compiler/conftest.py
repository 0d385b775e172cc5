import pytest

from minigrad.compiler.codegen import native


@pytest.fixture(params=["host", "sse2", "avx2", "wide"])
def target(request, monkeypatch):
    """Makes code for each kind of processor. "wide" has AVX-512's plan, which LLVM splits to fit this machine."""
    if request.param == "wide":
        wide = native.host()._replace(vector_bytes=64, registers=32)
        monkeypatch.setattr(native, "host", lambda: wide)
    elif request.param != "host":
        monkeypatch.setenv("MINIGRAD_CPU", request.param)
        try:
            native.host()
        except ValueError as error:
            pytest.skip(str(error))
    return native.host()

import pytest


@pytest.fixture(autouse=True)
def _in_this_thread():
    """Tests name any other scheduler that they want."""
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield

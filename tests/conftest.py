import os

import pytest

pytest_plugins = ["tests.tasks.fixtures"]


@pytest.fixture(autouse=True, scope="session")
def _temporary_store(tmp_path_factory):
    """Keep the tests away from the user's store and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("NGBUILD_CACHE_SIZE", "NGBUILD_REMOTE", "NGBUILD_SCHEDULER"):
            patch.delenv(name, raising=False)
        patch.setenv("NGBUILD_CACHE", os.fspath(tmp_path_factory.mktemp("store")))
        yield

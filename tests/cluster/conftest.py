from importlib.util import find_spec

import pytest

from tests.cluster.servers import Cluster
from tests.tasks.projects import Net, Project, contents


def _started(folder):
    if not find_spec("distributed"):
        pytest.skip("Dask is not installed: pip install 'ngbuild[dask]'")
    return Cluster(folder)


@pytest.fixture(scope="session")
def _lasting_cluster(tmp_path_factory):
    with _started(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add(2)
        yield cluster


@pytest.fixture
def cluster(_lasting_cluster):
    """A scheduler and two workers, which the test must leave running."""
    yield _lasting_cluster
    for worker in _lasting_cluster.workers:
        worker.restore()


@pytest.fixture
def empty_cluster(tmp_path):
    """A scheduler with no workers, to do anything to."""
    with _started(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def local_artifact(tmp_path_factory):
    """What the `project` fixture gives when it is built with no cluster."""
    folder = tmp_path_factory.mktemp("local")
    project = Project(folder / "project", folder / "store")
    project.save(Net())
    project.pipeline()
    project.build()
    return contents(project.artifact())

"""Fixtures for the tests of the build and of the command."""

import shutil

import pytest

from tests.tasks.projects import Net, Project


@pytest.fixture
def project(tmp_path):
    """A project with one model that has never been built, and an empty store."""
    project = Project(tmp_path / "project", tmp_path / "store")
    project.save(Net())
    project.pipeline()
    return project


@pytest.fixture(scope="session")
def _warm_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    project = Project(folder / "project", folder / "store")
    project.save(Net())
    project.pipeline()
    project.build()
    return project.store


@pytest.fixture
def built(project, _warm_store):
    """The same project after one build."""
    shutil.copytree(_warm_store, project.store)
    project.build()
    return project

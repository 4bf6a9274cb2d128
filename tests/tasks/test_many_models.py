"""Where artifacts go, and what becomes of those that a pipeline no longer has."""

import pytest

from ngbuild.runtime import load
from ngbuild.tasks.artifact import withdraw
from tests.tasks.projects import Net, contents


def folders(path):
    return sorted(child.name for child in path.iterdir())


def test_the_output_folder_can_be_chosen(built):
    built.pipeline(rest="output: dist\\models")
    assert "built dist/models/net/cpu" in built.build().output
    Net().check(load(built / "dist/models/net/cpu"))


@pytest.mark.parametrize("name", ["main.c", "manifest.json"])
def test_a_folder_of_the_users_is_not_taken_for_an_artifact(built, name):
    (built / "src/net/cpu").mkdir(parents=True)
    built.write(f"src/net/cpu/{name}", "mine")
    built.pipeline(rest="output: src")
    assert "is a folder of other files" in built.build(status=1).output
    assert contents(built / "src") == {f"net/cpu/{name}": b"mine"}


def test_a_renamed_model_loses_only_what_its_pipeline_wrote(built):
    built.write("second.yaml", "models: {theirs: net.onnx, moved: net.onnx}")
    built.write("pipeline.yaml", "models: {net: net.onnx, moved: net.onnx, gone: net.onnx}")
    built.save(Net(), "loose.onnx")
    for arguments in ((), ("-f", "second.yaml"), ("loose.onnx",)):
        built.build(*arguments)
    built.write("artifacts/net/cpu/notes.txt", "mine")
    before = contents(built / "artifacts")

    built.write("pipeline.yaml", "models: {renamed: absent.onnx}")
    built.build(status=1)
    built.write("pipeline.yaml", "models: {renamed: net.onnx}")
    built.build("--check", status=1)
    assert contents(built / "artifacts") == before

    assert "the pipeline no longer has gone" in built.build().output
    assert folders(built / "artifacts") == ["loose", "moved", "net", "renamed", "theirs"]
    assert contents(built / "artifacts/net") == {"cpu/notes.txt": b"mine"}


def test_a_dropped_target_does_not_outlast_the_next_build(built):
    built.pipeline("targets: [cpu, interpreter]")
    built.build()
    built.pipeline("targets: interpreter")
    assert "artifacts/net/cpu is left over" in built.build("--check", status=1).output
    assert "net no longer has the target cpu" in built.build().output
    assert folders(built / "artifacts/net") == ["interpreter"]
    built.build("--check")


def test_a_target_that_was_built_once_stays_until_it_is_stale(built):
    built.build("-t", "interpreter")
    built.build()
    assert folders(built / "artifacts/net") == ["cpu", "interpreter"]
    built.save(Net(seed=1))
    assert "it was built from an earlier source of net" in built.build().output
    assert folders(built / "artifacts/net") == ["cpu"]
    built.save(Net(seed=2))
    built.build("-t", "interpreter")
    assert folders(built / "artifacts/net") == ["cpu", "interpreter"]


def test_the_users_files_in_a_chosen_folder_outlast_builds_and_cleaning(built):
    built.pipeline(rest="output: dist")
    built.build()
    built.write("dist/net/cpu/LICENSE", "mine")
    assert built.command("build", "--check").status == 0
    built.save(Net(seed=1))
    built.build()
    assert len(list((built / "dist/net/cpu").glob("weights*"))) == 1
    withdraw(built / "dist/net")
    assert contents(built / "dist") == {"net/cpu/LICENSE": b"mine"}

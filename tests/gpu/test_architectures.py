"""Small versions of the zoo's architectures, through a real build, against PyTorch on the CPU."""

import pytest

from ngbuild.runtime.arrays import relative_error
from tests.tasks.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]  # the exporter has many

NAMES = ("resnet18", "resnet50", "mobilenetv2", "minilm", "distilgpt2", "vit", "lstm", "mlp")
BUILDS = [(name, "fp32", 2e-4) for name in NAMES] + [
    ("resnet18", "fast", 5e-3),
    ("vit", "fast", 5e-3),
]


@pytest.mark.parametrize(("name", "precision", "tolerance"), BUILDS)
def test_architecture(gpu, tmp_path, name, precision, tolerance):
    pytest.importorskip("torch")
    from benchmarks.gpu_models import export

    project = Project(tmp_path / "project", tmp_path / "store")
    _, sample = export(name, project / "net.onnx", small=True)
    project.pipeline(f"targets: [{gpu.target_name}], precision: {precision}")
    assert "spill" not in project.build().output
    gpu.learn_store(project.store)
    error = relative_error(
        project.load("net", gpu.target_name).run(sample.inputs)["y"], sample.expected
    )
    print(f"error {error:.1e}")
    assert error < tolerance

"""Verifying quantised models: other metrics than the error, and a tolerance for each output."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from ngbuild.errors import PipelineError
from ngbuild.verification import metrics
from ngbuild.verification.metrics import Criteria

SCORES = np.float32([[1, 2, 0], [3, 0, 1], [0, 0, 5], [9, 1, 1]])


def test_each_metric_measures_its_own_kind_of_difference():
    assert metrics.cosine(SCORES * 3, SCORES)[0] == pytest.approx(0, abs=1e-12)
    assert metrics.cosine(np.float32([1, 0]), np.float32([1, 1]))[0] == pytest.approx(1 - 0.5**0.5)
    assert metrics.cosine(SCORES * 0, SCORES)[0] == 1
    assert metrics.top1(SCORES + np.float32([0, 0, 2.5]), SCORES) == (0.5, "agrees in 2 of 4")
    assert metrics.top1(np.array([4, 5, 6, 7]), np.array([4, 5, 6, 0]))[0] == 0.25
    assert metrics.distance(SCORES * 1.5, SCORES * 0.75, SCORES)[0] == 2


def test_outputs_that_are_not_named_have_the_usual_criteria():
    criteria = Criteria({"logits": "top1"}, {"hidden": 0.5}, usual_error=2e-4)
    assert criteria.of("logits") == ("top1", 0.01)
    assert criteria.of("hidden") == ("error", 0.5)
    assert criteria.of("other") == ("error", 2e-4)
    with pytest.raises(PipelineError, match="'logits' is not one of the model's outputs"):
        criteria.require_outputs(["logit", "hidden"])


def test_a_cosine_in_place_of_its_shortfall_is_refused():
    with pytest.raises(PipelineError, match=r"for at least 0\.99, give 0\.01"):
        Criteria("cosine", 0.99).of("y")


def save(path, weights, quantised=False):
    made = "w = DequantizeLinear(codes, scale)" if quantised else ""
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        net (float[8, 64] x) => (float[8, 32] y, float[8, 64] z) {{
            {made} y = MatMul(x, w) z = Relu(x)
        }}""")
    arrays = {"codes": np.rint(weights * 8).astype("i1"), "scale": np.float32(1 / 8)}
    for name, array in (arrays if quantised else {"w": weights}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)


@pytest.fixture
def models(project):
    weights = np.random.default_rng(0).standard_normal((64, 32)).astype("f")
    save(project / "float.onnx", weights)
    save(project / "int8.onnx", weights, quantised=True)
    return project


@pytest.mark.slow
def test_quantize_is_held_to_a_cosine_unless_told_otherwise(models):
    models.write("pipeline.yaml", "models: {net: {source: float.onnx, quantize: int4}}")
    run = models.command("verify", "net")
    assert run.status == 0 and "has a cosine of 0.99" in run.output, run.output
    run = models.command("verify", "net", "--metric", "cosine", "--tolerance", "y=1e-4")
    assert run.status == 1 and run.output.count("WRONG") == 1
    assert "with tolerance 0.0001 on cosine" in run.output


@pytest.mark.slow
@pytest.mark.parametrize("tolerance, status", [(1.25, 0), (0.5, 1)])
def test_the_distance_from_the_original_gates_a_build(models, tolerance, status):
    verify = f"{{original: float.onnx, tolerance: {{y: {tolerance}}}}}"
    models.write("pipeline.yaml", f"models: {{net: {{source: int8.onnx, verify: {verify}}}}}")
    run = models.command("build")
    assert run.status == status, run.output
    assert ("from the original, and onnxruntime's is" in run.output) == bool(status)


def test_a_model_that_ngbuild_quantises_has_no_distance(models):
    models.write("pipeline.yaml", "models: {net: {source: float.onnx, quantize: int8}}")
    run = models.command("verify", "net", "--original", "float.onnx")
    assert run.status == 2 and "use the metric cosine" in run.output

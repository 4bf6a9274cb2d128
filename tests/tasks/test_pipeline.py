"""Reading pipeline files: what they mean, how they are commonly spelled, and their mistakes."""

import random
from dataclasses import replace

import pytest

from ngbuild.errors import PipelineError
from ngbuild.passes import OPTIMISATIONS
from ngbuild.pipeline.spec import Function, Gradient, HubFile
from ngbuild.tasks.project import read_pipeline

SAMPLE = """\
# café
targets:
  server: {base: x86-64-v4, l2: 2M, spare_adders: true, half_width: true}
passes:
  disable: [layout]
  options: {pack: {winograd: false}}
models:
  text:
    source: models/text.onnx
    targets: [cpu]
    precision: fast
    dims: {batch: 1, length: [32, 128]}
    inputs: [fc.weight]
    outputs: [loss]
    grad: {of: loss, wrt: [fc.weight]}
  hub:
    source: hf://org/repo@v1/onnx/model.onnx
    targets: [server, interpreter]
    passes:
      order: [inline, cse, mine:tidy, cse]
      options: {mine:tidy: {axes: [0, 1]}}
  made:
    source: package.module:make
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "pipeline.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_pipeline(path)

    return read


def meaning(project):
    models = {name: replace(spec, places={}) for name, spec in project.models.items()}
    return models, {name: backend().description for name, backend in project.targets.items()}


def test_the_sample_means_what_it_says(read, tmp_path):
    project = read(SAMPLE)
    text, hub, made = project.models.values()
    assert (text.source, text.precision) == (tmp_path / "models/text.onnx", "fast")
    assert text.imports.dims == ({"batch": 1, "length": 32}, {"batch": 1, "length": 128})
    assert (text.imports.inputs, text.imports.outputs) == (("fc.weight",), ("loss",))
    assert text.grad == Gradient("loss", ("fc.weight",))
    assert text.passes.order == tuple(name for name in OPTIMISATIONS if name != "layout")
    assert hub.source == HubFile("org/repo", "v1", "onnx/model.onnx")
    assert hub.passes.order == ("inline", "cse", "mine:tidy", "cse")
    assert hub.passes.options == {"pack": {"winograd": False}, "mine:tidy": {"axes": [0, 1]}}
    assert (made.source, made.targets) == (Function("package.module:make"), ("cpu",))
    server = project.target("server").backend.description
    assert (server.vector_bytes, server.l2, server.spare_adders) == (64, 2 << 20, True)
    assert server.half_width
    assert project.select(["hub"]) == [("hub", "server"), ("hub", "interpreter")]
    assert project.select(["text"], ["AArch64"]) == [("text", "aarch64")]


@pytest.mark.parametrize(
    "variant",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "  \n\n").rstrip(),
        f"---\n{SAMPLE}...\n",
        SAMPLE.replace("batch: 1", 'batch: "1"').replace("[32, 128]", "['32', 128.0, 032]"),
        SAMPLE.replace("batch: 1, length: [32, 128]", "length: [32, 128], batch: [1]"),
        SAMPLE.replace("[cpu]", "CPU").replace("fast", "Fast"),
        SAMPLE.replace("[server, interpreter]", "server, interpreter"),
        SAMPLE.replace("[fc.weight]", "fc.weight").replace("[layout]", "layout"),
        SAMPLE.replace("models/text", "models\\text"),
        SAMPLE.replace("models/text", ".\\models\\text"),
        SAMPLE.replace("made:\n    source:", "made:"),
        SAMPLE + "    dims:\n    targets:\n",
        "x-common: &common {precision: fast, inputs: other}\n"
        + SAMPLE.replace("precision: fast", "<<: *common"),
    ],
    ids=lambda _: "",
)
def test_ordinary_variations_mean_the_same(read, variant):
    assert meaning(read(variant)) == meaning(read(SAMPLE))


def test_names_are_text_whatever_yaml_would_make_of_them(read):
    assert list(read("models: {no: a, 1.10: b, 007: c, modèle: d}").models) == [
        *("no", "1.10", "007", "modèle")
    ]


def test_defaults_hold_for_the_models_that_do_not_set_them(read):
    defaults = "defaults: {precision: fast, targets: server, dims: {n: 2}, passes: {disable: dce}}"
    text, hub, made = read(f"{SAMPLE}{defaults}").models.values()
    assert (made.precision, made.targets, made.imports.dims) == ("fast", ("server",), ({"n": 2},))
    assert text.targets == ("cpu",) and "n" not in text.imports.dims[0]
    assert set(OPTIMISATIONS) - set(made.passes.order) == {"layout", "dce"}
    assert hub.passes.options["pack"] == {"winograd": False}


def test_axes_can_be_bound_per_input(read):
    project = read("models: {m: {source: m, dims: {image: {0: [1, 2]}, 'mask[1]': 4}}}")
    assert project.models["m"].imports.dims == tuple({"image[0]": n, "mask[1]": 4} for n in (1, 2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("models:\n", "model:\n", ":7: model: unknown key 'model' (did you mean 'models'?)"),
        ("precision", "precison", ":11: models.text.precison: unknown key 'precison' (did you"),
        ("[cpu]", "[cpu,\n      cpuu]", ":11: models.text.targets: unknown target 'cpuu' (did"),
        ("[cpu]", "[]", ":10: models.text.targets: the list is empty"),
        ("fast", "fp16", ":11: models.text.precision: unknown precision 'fp16'"),
        ("  made:", "  text:", ":22: models.text: duplicate key 'text', first given on line 8"),
        ("batch: 1", "batch: 1, batch: 2", ":12: models.text.dims.batch: duplicate key"),
        ("batch: 1", "batch: -1", ":12: models.text.dims.batch: expected a whole number"),
        ("batch: 1", "batch: 1.5", "but found '1.5'"),
        ("batch: 1", "batch: 1.000", "but found '1.000'"),
        ("batch: 1", "batch: '1,024'", "but found '1,024'"),
        ("batch: 1", "batch: []", ":12: models.text.dims: the dimension 'batch' needs at least"),
        ("batch: 1", f"batch: {list(range(200))}", "400 variants, and the limit is 256"),
        ("  made:", "  ../made:", ":22: models.../made: '../made' cannot be a name"),
        ("  made:", "  /tmp/made:", "cannot be a name"),
        ("  made:", "  ..:", "cannot be a name"),
        ("  made:", "  a:b:", "cannot be a name"),
        ("  server:", "  ../server:", ":3: targets.../server: '../server' cannot be a name"),
        ("  server:", "  cpu:", ":3: targets.cpu: cpu is a built-in target"),
        ("l2:", "l3:", ":3: targets.server.l3: unknown setting 'l3'"),
        ("l2: 2M", "l2: 2", "l2 is a size in bytes"),
        ("adders: true", "adders: 2", "spare_adders is true or false"),
        ("x86-64-v4", "x86-64-v3", "spare_adders needs the 32 registers of x86-64-v4"),
        (
            "    source: package.module:make",
            "    targets: cpu",
            ":22: models.made: it needs `source`",
        ),
        ("@v1/onnx", "/..", ":17: models.hub.source: 'hf://org/repo/../model.onnx' is not of"),
        ("hf://", "https://", "cannot be fetched: give a local file, or an hf:// URL"),
        ("[layout]", "[layuot]", ":5: passes.disable: unknown pass 'layuot' (did you mean 'la"),
        ("[layout]", "[fuse]", ":5: passes.disable: fuse turns the graph into code"),
        ("{mine:tidy: {", "{mine:tdy: {", ":21: models.hub.passes.options.mine:tdy: mine:tdy is"),
        ("of: loss, ", "", ":15: models.text.grad: it needs `of`"),
        ("# café", "remote: s4://bucket", ":1: remote: a remote is a folder, or a file://"),
        ("    precision", "\tprecision", ":11: YAML does not allow tabs here"),
        ("source: models", "source:\xa0models", "line 9 has a no-break space"),
        ("[cpu]", "[cpu", "from line 10"),
        ("models/text.onnx", '"models\\old.onnx"', ":9: found unknown escape character 'o': in a"),
        ("models/text.onnx", '"models\\text.onnx"', ":9: models.text.source: 'models\\text.onnx'"),
        (SAMPLE, "", ":1: no models are listed"),
        (SAMPLE, "models: [a, b]", ":1: models: expected `key: value` lines, but found a list"),
        (SAMPLE, "models:\n" + "- " * 2000, "it is not valid YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_placed(read, tmp_path, old, new, message):
    assert old in SAMPLE
    with pytest.raises(PipelineError) as error:
        read(SAMPLE.replace(old, new, 1))
    assert str(error.value).startswith(str(tmp_path / "pipeline.yaml"))
    assert message in str(error.value)


def test_another_encoding_is_named(read):
    with pytest.raises(PipelineError, match=r":1: .* save the file as UTF-8"):
        read(SAMPLE.encode("cp1252"))


def test_aliases_cannot_explode(read):
    lists = "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
    with pytest.raises(PipelineError, match="too large"):
        read("x-0: &a0 [1]\n" + lists + SAMPLE.replace("[0, 1]", "*a29"))
    merges = "".join(f"x-{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 30))
    merged = SAMPLE.replace("precision: fast", "<<: *a29")
    assert meaning(read("x-0: &a0 {precision: fast}\n" + merges + merged)) == meaning(read(SAMPLE))


@pytest.mark.parametrize("count", [400, pytest.param(3000, marks=pytest.mark.slow)])
def test_mutated_files_give_only_pipeline_errors(read, count):
    pieces = [
        *(bytes([byte]) for byte in b"\0\t\n\r :-,[]{}&*!|>'\"%@`#?~\\\xff"),
        *(b"&a ", b"*a", b"<<: ", b"!!int ", b"!!python/name:os.system ", b"null", b".nan", b"---"),
        *(b"9" * 5000, b'"\\ud800"', b'"\\0"', b'"\\UFFFFFFFF"', b"0x_", b"~nobody/", "²".encode()),
    ]
    rng, refused = random.Random(count), 0
    for _ in range(count):
        data = SAMPLE.encode()
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            copied = data[(at := rng.randrange(len(data))) : at + rng.randrange(40)]
            piece = rng.choice([b"", copied, rng.choice(pieces), rng.choice(pieces)])
            data = data[:start] + piece + data[start + rng.choice([0, 0, 1, 4, 12]) :]
        try:
            project = read(data)
            project.goals(project.select())
        except PipelineError:
            refused += 1
    assert count / 2 < refused < count

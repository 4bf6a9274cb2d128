"""The generated header, from C and C++."""

from dataclasses import replace
from pathlib import Path

import pytest

from ngbuild.emit.cpu.header import c_header
from ngbuild.runtime.manifest import Manifest, Tensor, Variant
from tests.runtime.programs import (
    ARM,
    PLAIN,
    QEMU,
    VALGRIND,
    compile_program,
    needs,
    needs_emulator,
    output_of,
)
from tests.runtime.toys import lookup

AWKWARD = 'a"); exit(3); /* ??/ \\n %s $model \n\t1 é 模型 */'


def add_header(folder, model_name, change=lambda variant: variant):
    manifest = Manifest.read(folder)
    manifest = replace(manifest, variants=tuple(map(change, manifest.variants)))
    library = (folder / manifest.files["library"].name).read_bytes()
    name, text = c_header(model_name, manifest, library)
    (folder / name).write_bytes(text)
    return name


def rename_first_input(variant):
    return replace(variant, inputs=(replace(variant.inputs[0], name=AWKWARD), variant.inputs[1]))


@pytest.mark.parametrize(
    ("target", "language", "prefix"),
    [
        pytest.param(PLAIN, ["-std=c99"], [], id="c"),
        pytest.param(PLAIN, ["-std=c++11", "-x", "c++"], [], id="c++", marks=needs("c++")),
        pytest.param(PLAIN, ["-std=c99"], VALGRIND, id="valgrind", marks=needs("valgrind")),
        pytest.param(ARM, ["-std=c99"], QEMU, id="arm", marks=[needs_emulator, pytest.mark.slow]),
    ],
)
def test_two_models_in_one_program(tmp_path, target, language, prefix):
    first = lookup(tmp_path / "first", lengths=(64, 4), target=target)
    second = lookup(tmp_path / "second", op="mul", target=target)
    add_header(first, "timer", rename_first_input)
    add_header(second, "2 Times")
    source = Path(__file__).with_name("two_models.c")
    program = compile_program(source, [first, second], target, tmp_path, language)
    assert output_of(*prefix, program, first, second) == AWKWARD


@pytest.mark.parametrize("model_name", ["ngb", "模型", "_", "a.b-c (1)"])
def test_any_name_and_signature_gives_a_valid_header(tmp_path, model_name):
    outputs = Tensor("scalar", (), "bool"), Tensor("", (0, 3), "float16"), Tensor("", (2,), "uint8")
    header = add_header(lookup(tmp_path, target=PLAIN), model_name, lambda _: Variant((), outputs))
    model = header.removesuffix(".h")
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "{header}"
        int main(void) {{
            const ngb_tensor *y;
            for (int i = 0; (y = {model}_output(0, i)); i++) printf("%d %zu,", y->rank, y->size);
            return {model}_input(0, 0) != NULL;
        }}
    """)
    program = compile_program(tmp_path / "main.c", [tmp_path], PLAIN, tmp_path)
    assert output_of(program) == "0 1,2 0,1 2,"

"""The training example, run as its documentation says."""

import importlib
import sys

import numpy as np
import pytest

import ngbuild


@pytest.mark.parametrize("name", ["mlp", pytest.param("cnn", marks=pytest.mark.slow)])
def test_the_saved_classifier_gets_95_percent_of_held_out_digits(name, tmp_path, monkeypatch):
    pytest.importorskip("sklearn", reason="scikit-learn ships the digits")
    example = importlib.import_module("examples.digits.train")
    monkeypatch.setattr(sys, "argv", ["train", name, "--save", str(tmp_path)])
    example.main()
    _, held_out = example.load_data()
    (digits,) = ngbuild.compile(tmp_path / f"{name}.ngb")(held_out.images)
    assert np.mean(digits == held_out.labels) >= 0.95

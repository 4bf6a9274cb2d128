"""An edge detector written with the Python API: a blur, Sobel's filters and a max pool."""

import numpy as np

import ngbuild.api as ng

HEIGHT, WIDTH = 64, 72


def make_graph() -> ng.Graph:
    smooth, slope = np.float32([1, 2, 1]) / 4, np.float32([-1, 0, 1])
    graph = ng.Graph()
    image = graph.input("image", (1, 1, HEIGHT, WIDTH))
    blur = graph.weight("blur", np.outer(smooth, smooth)[None, None])
    sobel = graph.weight(
        "sobel", np.stack([np.outer(smooth, slope), np.outer(slope, smooth)])[:, None]
    )
    slopes = ng.conv(ng.conv(image, blur, padding=1), sobel, padding=1)
    strength = ng.sqrt(ng.sum(slopes * slopes, axis=1, keepdims=True))
    graph.output("edges", ng.max_pool(strength, (4, 2)))
    return graph

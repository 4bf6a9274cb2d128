"""Graph-to-graph passes, by name.

A pass is a frozen dataclass whose fields are its options, and which is called on a module.
This file imports none of them, so that a build with nothing to do loads none.
"""

PASSES: dict[str, str] = {
    "grad": "ngbuild.passes.autodiff:Grad",
    "inline": "ngbuild.passes.inline:Inline",
    "fold": "ngbuild.passes.fold:Fold",
    "simplify": "ngbuild.passes.simplify:Simplify",
    "cse": "ngbuild.passes.cse:Cse",
    "dce": "ngbuild.passes.dce:Dce",
    "recover": "ngbuild.passes.recover:Recover",
    "layout": "ngbuild.passes.layout:Layout",
    "fold-affine": "ngbuild.passes.fold_affine:FoldAffine",
    "narrow": "ngbuild.passes.narrow:Narrow",
    "merge-products": "ngbuild.passes.merge_products:MergeProducts",
    "sigmoid": "ngbuild.passes.sigmoid:Sigmoid",
    "lstm-cells": "ngbuild.passes.lstm_cells:LstmCells",
    "roll-steps": "ngbuild.passes.roll_steps:RollSteps",
    "pool-indices": "ngbuild.passes.pool_indices:PoolIndices",
    "group-conv": "ngbuild.passes.group_conv:GroupConv",
    "early-strides": "ngbuild.passes.early_strides:EarlyStrides",
    "collapse": "ngbuild.passes.collapse:Collapse",
    "lower": "ngbuild.passes.lower:Lower",
    "pack": "ngbuild.passes.pack:Pack",
    "gpu-forms": "ngbuild.passes.gpu_forms:GpuForms",
    "openvino-forms": "ngbuild.passes.openvino_forms:OpenVinoForms",
    "split-weights": "ngbuild.passes.split_weights:SplitWeights",
    "fuse": "ngbuild.passes.fuse:Fuse",
    "chain": "ngbuild.passes.chain:Chain",
    "align": "ngbuild.passes.align:Align",
}

# Optimisations that suit every target. A pipeline may reorder or disable them.
OPTIMISATIONS = (
    "inline",
    "fold",
    "group-conv",
    "simplify",
    "cse",
    "recover",
    "sigmoid",
    "lstm-cells",
    "roll-steps",
    "pool-indices",
    "layout",
    "early-strides",
    "fold-affine",
    "narrow",
    "merge-products",
    "dce",
)
# What turns an optimised graph into kernels. These run in this order, and can only be configured.
NATIVE_LOWERING = ("lower", "pack", "split-weights", "fuse", "chain")
GPU_LOWERING = ("lower", "gpu-forms", "split-weights", "fuse", "align")
OPENVINO_LOWERING = ("openvino-forms", "split-weights")
INTERPRETER_LOWERING = ("split-weights",)

"""The class that runs each backend's artifacts. None is imported until it is used."""

# By the `backend` of a manifest, up to any colon.
MODELS = {
    "cpu": "ngbuild.runtime.native:NativeModel",
    "cuda": "ngbuild.runtime.cuda.model:CudaModel",
    "interpreter": "ngbuild.runtime.interpreted:InterpretedModel",
    "opencl": "ngbuild.runtime.opencl.model:OpenClModel",
    "openvino": "ngbuild.runtime.openvino.model:OpenVinoModel",
    "plugin": "ngbuild.runtime.plugin:PluginModel",
    "split": "ngbuild.runtime.split:SplitModel",
}

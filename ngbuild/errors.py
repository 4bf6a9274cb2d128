"""The errors that ngbuild raises on purpose. Each message names its cause."""


class NgbuildError(Exception):
    """The base of them all. The command line prints these without a traceback."""


class GraphError(NgbuildError, ValueError):
    """A graph is malformed, or an op was given operands that do not fit."""


class ModelError(NgbuildError, ValueError):
    """A model's source is missing or damaged, or asks for something unsupported."""


class PipelineError(NgbuildError, ValueError):
    """The pipeline file or the command is wrong."""


class BuildError(NgbuildError):
    """A build task failed."""


class ArtifactError(NgbuildError):
    """An artifact is damaged, or cannot run on this machine."""


class InputError(NgbuildError, ValueError):
    """A model was called with the wrong names, shapes or types."""


class IndexOutOfRangeError(NgbuildError, IndexError):
    """While a model ran, an index pointed outside its tensor."""


class DivisionByZeroError(NgbuildError, ZeroDivisionError):
    """While a model ran, an integer was divided by zero."""

"""Run artifacts of the target `openvino`."""

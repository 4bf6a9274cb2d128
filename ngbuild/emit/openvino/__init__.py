"""Convert graphs to OpenVINO's own format. Nothing here imports OpenVINO.

`legalise` rewrites a graph into the types that OpenVINO computes rightly, `ops` turns each node
into layers, and `text` prints those as XML whose constants point into the weights file.
"""

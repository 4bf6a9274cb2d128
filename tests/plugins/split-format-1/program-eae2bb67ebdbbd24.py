import numpy as np


def variant0(weights, v0, v1):
    v2 = np.asarray(np.frombuffer(b'\x00\x00\x00@', 'float32').reshape(()), 'float32')
    v3 = np.asarray(np.broadcast_to(np.expand_dims(v2, (0,)), (2,)), 'float32')
    v4 = np.asarray(np.multiply(v0, v3), 'float32')
    v5 = np.asarray(np.add(v4, v1), 'float32')
    return [v5]


VARIANTS = [variant0]

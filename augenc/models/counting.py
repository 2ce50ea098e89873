"""The inner loop of `random_kernels`. It is apart because Numba is slow to import."""

import numba
import numpy as np


@numba.njit(nogil=True)
def shares_above(outputs: np.ndarray, biases: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Outputs [B, K, T], biases [K, F] -> the share of steps above each bias, [B, K, F], less `margins` [K] per end."""
    shares = np.empty((len(outputs), *biases.shape), np.float32)
    for sample in range(len(outputs)):
        for kernel in range(len(biases)):
            steps = outputs[sample, kernel, margins[kernel] : outputs.shape[2] - margins[kernel]]
            for feature in range(biases.shape[1]):
                bias, count = biases[kernel, feature], 0
                for step in range(len(steps)):
                    count += steps[step] > bias
                shares[sample, kernel, feature] = count / len(steps)
    return shares

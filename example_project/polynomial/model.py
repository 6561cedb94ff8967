import numpy as np
import torch

DEGREE = 12


def basis(x):
    return np.polynomial.legendre.legvander(x, DEGREE)


def features(table):
    return torch.tensor(basis(table.x.to_numpy()))


def polynomial(coefficients=None):
    layer = torch.nn.Linear(DEGREE + 1, 1, bias=False, dtype=torch.float64)
    if coefficients is not None:
        layer.weight.data[0] = torch.tensor(coefficients)
    return layer

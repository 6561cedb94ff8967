import torch

USUAL = torch.tensor([21.0, 2100.0])
UNITS = torch.tensor([1.0, 100.0])


def features(rows):
    """The reading and the serial, on one scale: a hundred serial numbers to the degree."""
    return (rows - USUAL) / UNITS


class Thermometer(torch.nn.Module):
    """A room's temperature in °C, from its sensor's reading and serial number."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 1)

    def forward(self, rows):
        return USUAL[0] + self.linear(features(rows))

# A model and its data, with no checks yet: all that `invariance scan` needs.
model: {factory: model:Thermometer, checkpoint: ridge.pt, output: values}
data: {path: rooms.csv, label: temperature}

"""How positions move under an edit, which `follows` passes from a transform to an output. One module a `space`."""

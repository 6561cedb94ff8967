"""From a `ScoreTable` to results. Nothing here sees a model or the data."""

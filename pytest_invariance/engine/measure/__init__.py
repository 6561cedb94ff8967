"""From a check and its predictors to a `ScoreTable`."""

"""Models for simultaneous translation of text: wait-k, and the predictors of labels and boundaries."""

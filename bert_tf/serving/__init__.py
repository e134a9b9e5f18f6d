"""Raw text in, answers out: the predictor and SavedModel export."""

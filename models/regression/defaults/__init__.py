"""How wide the default priors are."""

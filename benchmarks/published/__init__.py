"""Published mixed models and GAMs under default priors, beside R's point estimates."""

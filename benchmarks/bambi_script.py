"""What a Bambi user writes to get from a CSV file to a summary, under posterity's default priors.

Arguments: CSV FORMULA SAMPLER SEED. Prints the summary as one line of JSON.
"""

import os
import sys

import arviz as az
import bambi as bmb
import pandas as pd

path, formula, sampler, seed = sys.argv[1:]
data = pd.read_csv(path)
response = data[formula.partition("~")[0].strip()]

# Bambi's default for the slopes is already the same as posterity's.
priors = {
    "Intercept": bmb.Prior("Normal", mu=response.mean(), sigma=2.5 * response.std()),
    "sigma": bmb.Prior("Exponential", lam=1 / response.std()),
}
model = bmb.Model(formula, data, priors=priors, dropna=True)
trace = model.fit(
    draws=1000,
    tune=400,
    chains=4,
    cores=os.cpu_count(),
    inference_method=sampler,
    random_seed=int(seed),
    progressbar=False,
)
print(az.summary(trace, round_to="none").to_json())

"""Every tolerance for a sampled or approximate answer, in one place."""

import numpy as np

# A right answer is this far out once in about 150,000 comparisons.
MONTE_CARLO_ERRORS = 4.5
# What `verify` calls close: means in posterior sds, and sds relatively.
CLOSE_MEAN, CLOSE_SD = 0.3, 0.2
# The most that a fit's own error of its log evidence counts for, so that vagueness earns no pass.
EVIDENCE_ERROR = 0.1
# How far a number in the manual may be from a fresh run's, relatively. Processors draw differently,
# and at an ESS of 1,000 the end of an interval has an error of 0.085 sd.
PRINTED = 0.25
# The same for an exact number that is printed in full, as in CSV.
UNROUNDED = 1e-8


def assert_within_error(found, expected, error):
    """`error` is the standard error of the difference."""
    errors = np.abs(np.asarray(found, dtype=float) - expected) / error
    assert np.all(errors <= MONTE_CARLO_ERRORS), f"{found} is {errors} errors from {expected}"


def assert_average(values, expected, ess=None):
    """The mean over the first axis of `values`, which is worth `ess` independent draws."""
    values = np.asarray(values, dtype=float)
    error = values.std(axis=0) / np.sqrt(len(values) if ess is None else ess)
    assert_within_error(values.mean(axis=0), expected, error)


def smallest_ess(fit):
    """Second moments mix like the tails. Draws count for no more than their number."""
    draws = fit.to_idata(log_likelihood=False).posterior.sizes
    return min(fit.summary().filter(like="ess").min(axis=None), draws["chain"] * draws["draw"])


def draws_of(fit, name):
    values = fit.to_idata(log_likelihood=False).posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def assert_moments(fit, name, mean, sd):
    """The draws of one variable have this mean and sd."""
    values, ess = draws_of(fit, name), smallest_ess(fit)
    assert_average(values, mean, ess)
    assert_average((values - mean) ** 2, np.square(sd), ess)


def evidence_error(fit):
    return min(fit.evidence.standard_error, EVIDENCE_ERROR)


def assert_evidence(fit, expected):
    error = max(evidence_error(fit), 1e-6)  # published values have six decimals
    assert_within_error(fit.evidence.log_value, expected, error)


def assert_close(fit, mean, sd):
    """An approximation is within what `verify` calls close."""
    found = fit.summary() if hasattr(fit, "summary") else fit
    assert np.all(np.abs(found["mean"] - mean) <= CLOSE_MEAN * np.asarray(sd))
    assert np.all(np.abs(found["sd"] / sd - 1) <= CLOSE_SD)


def assert_stands_for_all_draws(found, values):
    """A shortcut to the mean over the draws keeps within half of that mean's own error."""
    error = np.std(values, axis=0) / np.sqrt(len(values))
    assert np.all(np.abs(found - np.mean(values, axis=0)) <= error / 2 + 1e-12 * np.abs(found))

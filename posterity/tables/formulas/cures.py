"""What to write in place of a function from R, patsy or Bambi, or that there is nothing."""

CONTRASTS_CURE = (
    "The contrasts are C(x), which compares each level with the first; C(x, baseline='b'), with "
    "the level b; C(x, Sum), with the mean over the levels; and C(x, Poly), for trends. "
    "levels=['a', 'b'] sets their order, and 0 + C(x) gives each its own coefficient."
)
_BY_NAMES = {
    "factor as.factor ordered": (
        "For categories, write C(x), or C(x, levels=['a', 'b']) to set their order."
    ),
    "c": "For categories, write C(x). A list is written [1, 2].",
    "as.numeric as.integer": "Write the column's name alone.",
    "Helmert Diff contr.helmert contr.diff": CONTRASTS_CURE,
    "relevel": "To choose the baseline, write C(x, baseline='b').",
    "interaction": "Write a:b.",
    "ln": "The natural logarithm is log(x).",
    "Q": "Put a column name with spaces or signs in backticks.",
    "sign asin acos sinh cosh": "Compute it as a column of the table.",
    "cr rcs lo pspline": "For a spline, write ns(x, df=5), or s(x) to infer its smoothness.",
    "te ti t2": "For a surface with a smoothness for each input, write s(x, z).",
    "gp hsgp": "For a Gaussian process, write gp(x) as a term of models.Regression.",
    "mo": "There are no monotonic effects. C(x) gives each level an effect in any order.",
    "cs": "There are no category-specific effects, and no compound symmetry beyond (1 | g).",
    "mi me": (
        "There is no model of missing or noisy cells in a regression. Write the column alone, "
        "which drops the rows that lack it, or impute it first with po.impute."
    ),
    "Surv cens censored": (
        'Write the time alone, and name the events in families.Cox(event="status"), or in Weibull.'
    ),
    "cbind trials p prop": (
        'Write the successes alone, and name the trials in families.Binomial(trials="n").'
    ),
    "se": 'Write the response alone, and name its sds in families.Gaussian(known_sd="se").',
    "weights weighted": 'Write the response alone, and give the model weights="column".',
    "trunc truncated": "Only counts are truncated, at 0: use families.Poisson(truncated=True).",
    "mvbind": "A model has one response. Fit each by itself.",
    "strata": 'For a baseline hazard at each level of g, give families.Cox(strata="g").',
    "cluster frailty Error gr": "For an effect at each level of g, write (1 | g).",
    "us diag": "Write (1 + x | g) for correlated effects, or (1 + x || g) for independent ones.",
    "mm": "A row belongs to one level of a group. There is no multiple membership.",
    "ar arma ma ou toep cosy unstr": (
        "For a process in time, write ar1(t | g) or rw(t | g). For correlated residuals, give the "
        'family a correlation, as in families.Gaussian(correlation="ar1(t | g)").'
    ),
    "car sar icar bym": "For neighbouring areas, write bym2(area), and give the model neighbours=.",
    "ar1 rw bym2": "It is a term of models.Regression, and stands by itself in the formula.",
}
CURES = {name: cure for names, cure in _BY_NAMES.items() for name in names.split()}

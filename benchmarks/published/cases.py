"""Each model as posterity and R write it. The tables are those of the R packages named."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Case:
    table: str
    """package::name, or one of `SIMULATED`"""
    formula: str
    r: str
    """The fastest of the usual calls, on the table `d`."""
    family: str = "Gaussian"
    settings: dict[str, Any] = field(default_factory=dict)
    rows: str | None = None


def lmer(table: str, formula: str) -> Case:
    return Case(table, formula, f"lmer({formula}, d, control = lmerControl(calc.derivs = FALSE))")


def tmb(table: str, formula: str, family: str, zeros: str = "", **settings: Any) -> Case:
    theirs = {"Bernoulli": "binomial", "Poisson": "poisson", "NegativeBinomial": "nbinom2"}[family]
    call = f"glmmTMB({formula.replace('C(', 'factor(')}, d, {theirs}, ziformula = ~ {zeros or 0})"
    return Case(
        table, formula, call, family, settings | ({"zero_inflation": f"~ {zeros}"} if zeros else {})
    )


def gam(table: str, formula: str, family: str = "Gaussian", rows: str | None = None) -> Case:
    theirs = {"Gaussian": "gaussian", "Bernoulli": "binomial", "Poisson": "poisson"}[family]
    smooths = formula.replace(")", ', bs = "cr", k = 20)')
    return Case(table, formula, f'gam({smooths}, {theirs}, d, method = "REML")', family, rows=rows)


def trial() -> pd.DataFrame:
    """1,000 patients at 6 visits. Some drop out, and others miss a visit."""
    rng, (patient, visit) = np.random.default_rng(0), np.indices((1000, 6)).reshape(2, -1)
    sds, apart = np.linspace(5, 9, 6), abs(np.subtract.outer(range(6), range(6)))
    noise = rng.multivariate_normal(0 * sds, np.outer(sds, sds) * (0.3 + 0.7 * 0.6**apart), 1000)
    baseline, arm = rng.normal(25, 6, 1000)[patient], patient % 2
    score = 0.6 * baseline - (1 + 0.5 * arm) * visit + noise.ravel()
    table = pd.DataFrame({"patient": patient, "n": visit + 1, "baseline": baseline, "score": score})
    table = table.assign(visit=[f"v{n}" for n in table["n"]], arm=np.where(arm, "drug", "control"))
    return table[(visit < rng.geometric(0.04, 1000)[patient]) & (rng.random(6000) > 0.03)]


SIMULATED = {"trial": trial}
CASES = {
    "sleepstudy": lmer("lme4::sleepstudy", "Reaction ~ Days + (Days | Subject)"),
    "Penicillin": lmer("lme4::Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    "Exam": lmer("mlmRev::Exam", "normexam ~ standLRT + sex + schgend + (standLRT | school)"),
    "egsingle": lmer("mlmRev::egsingle", "math ~ year + (year | childid) + (year | schoolid)"),
    "Chem97": lmer("mlmRev::Chem97", "score ~ gcsecnt + (1 | school) + (1 | lea)"),
    "ScotsSec": lmer("mlmRev::ScotsSec", "attain ~ verbal * sex + (1 | primary) + (1 | second)"),
    "InstEval": lmer("lme4::InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
    "cbpp": Case(
        "lme4::cbpp",
        "incidence ~ C(period) + (1 | herd)",
        "glmer(cbind(incidence, size - incidence) ~ factor(period) + (1 | herd), d, binomial)",
        "Binomial",
        {"trials": "size"},
    ),
    "epil": tmb("MASS::epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", "NegativeBinomial"),
    "Contraception": tmb(
        "mlmRev::Contraception",
        "use ~ age + I(age**2) + urban + C(livch) + (urban | district)",
        "Bernoulli",
    ),
    "guImmun": tmb(
        "mlmRev::guImmun",
        "immun ~ kid2p + mom25p + C(ord) + ethn + momEd + rural + pcInd81 + (1 | comm/mom)",
        "Bernoulli",
    ),
    "VerbAgg": tmb(
        "lme4::VerbAgg",
        "r2 ~ Anger + Gender + btype + situ + mode + (1 + mode | id) + (1 + Gender | item)",
        "Bernoulli",
    ),
    "grouseticks": tmb(
        "lme4::grouseticks",
        "TICKS ~ C(YEAR) + cHEIGHT + (1 | LOCATION/BROOD)",
        "NegativeBinomial",
        "1",
    ),
    "Owls": tmb(
        "glmmTMB::Owls",
        "SiblingNegotiation ~ FoodTreatment * SexParent + ArrivalTime"
        " + offset(log(BroodSize)) + (1 | Nest)",
        "NegativeBinomial",
        "FoodTreatment + (1 | Nest)",
    ),
    "Salamanders": tmb(
        "glmmTMB::Salamanders",
        "count ~ spp * mined + (1 | site)",
        "NegativeBinomial",
        "spp * mined",
    ),
    "Salamanders-hurdle": Case(
        "glmmTMB::Salamanders",
        "count ~ mined + (1 | site)",
        "glmmTMB(count ~ mined + (1 | site), d, truncated_nbinom2, ziformula = ~ mined)",
        "NegativeBinomial",
        {"hurdle": "~ mined"},
    ),
    "Owls-linear": Case(
        "glmmTMB::Owls",
        "SiblingNegotiation ~ FoodTreatment + offset(log(BroodSize)) + (1 | Nest)",
        "glmmTMB(SiblingNegotiation ~ FoodTreatment + offset(log(BroodSize)) + (1 | Nest), d,"
        " nbinom1)",
        "NegativeBinomial",
        {"variance": "linear"},
    ),
    "medpar": Case(
        "COUNT::medpar",
        "los ~ hmo + white + type2 + type3",
        "glmmTMB(los ~ hmo + white + type2 + type3, d, truncated_nbinom2)",
        "NegativeBinomial",
        {"truncated": True},
    ),
    "fringe": Case(
        "wooldridge::fringe",
        "pension ~ educ + tenure + union",
        'glmmTMB(pension ~ educ + tenure + union, d, ziGamma("log"), ziformula = ~ tenure + union)',
        "Gamma",
        {"hurdle": "~ tenure + union"},
    ),
    "Tobacco": Case(
        "Ecdat::Tobacco",
        "stobacco ~ lnx + age",
        "glmmTMB(stobacco ~ lnx + age, d, beta_family, ziformula = ~ lnx + age)",
        "Beta",
        {"hurdle": "~ lnx + age"},
    ),
    "cbpp-beta-binomial": Case(
        "lme4::cbpp",
        "incidence ~ C(period)",
        "glmmTMB(cbind(incidence, size - incidence) ~ factor(period), d, betabinomial)",
        "BetaBinomial",
        {"trials": "size"},
    ),
    "wine": Case(
        "ordinal::wine",
        "rating ~ temp + contact + (1 | judge)",
        "clmm(factor(rating) ~ temp + contact + (1 | judge),"
        " data = transform(d, judge = factor(judge)))",
        "Ordinal",
    ),
    "LakeHuron": Case(
        "datasets::LakeHuron",
        "value ~ time",
        "gls(value ~ time, d, corAR1(form = ~ time))",
        settings={"correlation": "ar1(time)"},
    ),
    "trial": Case(
        "trial",
        "score ~ baseline + arm * visit",
        "gls(score ~ baseline + arm * visit, d, corSymm(form = ~ n | patient),"
        " varIdent(form = ~ 1 | visit))",
        settings={"correlation": "unstructured(visit | patient)"},
    ),
    "mcycle": gam("MASS::mcycle", "accel ~ s(times)"),
    "Weather": gam(
        "mosaicData::Weather",
        "avg_temp ~ s(avg_dewpt) + s(avg_humidity) + s(avg_hg) + s(avg_wind)",
        rows="city == 'Chicago'",
    ),
    "Wage": gam("ISLR::Wage", "logwage ~ s(age) + year + education"),
    "Pima": gam("MASS::Pima.te", "type ~ s(glu) + s(bmi) + s(age)", "Bernoulli"),
    "Births78": Case(
        "mosaicData::Births78",
        "births ~ s(day_of_year, period=365) + wday",
        'gam(births ~ s(day_of_year, bs = "cc", k = 20) + wday, data = d, method = "REML",'
        " knots = list(day_of_year = c(0, 365)))",
    ),
    "ethanol": Case(
        "lattice::ethanol",
        "NOx ~ s(E, C)",
        'gam(NOx ~ te(E, C, k = c(8, 5)), data = d, method = "REML")',
    ),
}

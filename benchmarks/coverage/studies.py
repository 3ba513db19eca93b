"""The designs. No truth lies on a boundary, and the data identify every quantity that is scored."""

import numpy as np
import pandas as pd

from benchmarks.coverage import responses as r
from benchmarks.coverage.dependent_studies import DEPENDENT
from benchmarks.coverage.missing_studies import MISSING
from benchmarks.coverage.study import Effects, Study
from posterity import families


def arms(n, levels="ab"):
    return np.resize(list(levels), n)


def b(t):
    return t["g"] == "b"


def plain(n, low=0.0, high=100.0, levels="ab"):
    return lambda rng: {"x": rng.uniform(low, high, n), "g": arms(n, levels)}


def years(n):
    return lambda rng: {"year": rng.integers(2005, 2025, n), "g": arms(n)}


def dates(n):
    first = pd.Timestamp("2022-01-01")
    return lambda rng: {"date": first + pd.to_timedelta(rng.integers(0, 730, n), "D"), "g": arms(n)}


def elapsed(t):
    return (t["date"] - pd.Timestamp("2023-01-01")).dt.days / 365


def prices(n):
    return lambda rng: {
        "price": rng.lognormal(12.5, 0.6, n).round(-3),
        "area": rng.uniform(40, 250, n).round(),
        "g": arms(n, "abc"),
    }


def twins(n, gap):
    def columns(rng):
        before = rng.normal(130, 15, n)
        return {"before": before, "after": before + rng.normal(0, gap, n), "g": arms(n)}

    return columns


def sites(common, rare, each):
    names = ["main"] * common + [f"site{i:02}" for i in range(rare) for _ in range(each)]
    return lambda rng: {"site": names, "g": arms(len(names))}


def site_effects(t, size):
    return size * np.sin(pd.factorize(t["site"])[0] * 2.0)


def many(n, count):
    def columns(rng):
        shared = rng.normal(size=n)
        return {f"x{i}": 50 + 5 * (shared + rng.normal(size=n)) for i in range(count)} | {
            "g": arms(n)
        }

    return columns


def alternating(t, size):
    x = t.filter(regex=r"^x\d") - 50
    return x @ (size / 5 * np.cos(2.0 * np.arange(x.shape[1])))


def columns_of(count):
    return " + ".join(f"x{i}" for i in range(count)) + " + g"


def people(count, visits, between=True):
    """Seen once a year. The arm belongs to the person, or else changes from visit to visit."""
    person = np.repeat(np.arange(count), visits)
    year = 2015 + np.tile(np.arange(visits), count)
    g = arms(2)[(person if between else person + year) % 2]
    return lambda rng: {"person": person, "year": year, "g": g}


def tanks(count, fish):
    """The replicates' numbers start again in each arm."""
    tank = np.repeat(np.arange(count), fish)
    return lambda rng: {"g": arms(2)[tank % 2], "rep": tank // 2}


def with_column(columns, name, values):
    def both(rng):
        found = columns(rng)
        return found | {name: values(rng, len(found["g"]))}

    return both


def hours(rng, n):
    return rng.lognormal(8, 1, n).round()


def trials(rng, n):
    return rng.integers(5, 60, n)


def split_plot(rng):
    block, g, dose = np.indices((6, 3, 4)).reshape(3, -1)
    return {"block": block, "g": arms(3, "abc")[g], "dose": 0.2 * dose}


def crossed(rng):
    person, item = np.indices((30, 12)).reshape(2, -1)
    return {"person": person, "item": item, "g": arms(2)[(person + item) % 2]}


def one_series(rng):
    """A few years are missing, and the arm changes every twelve."""
    year = np.sort(rng.choice(np.arange(1900, 2020), 110, replace=False))
    return {"year": year, "g": arms(2)[year // 12 % 2]}


def with_dropout(columns, share):
    def fewer(rng):
        table = pd.DataFrame(columns(rng))
        leaves = (rng.random(len(table)) < share) & table.duplicated("person")
        return table[~leaves.groupby(table["person"]).cummax()].to_dict("list")

    return fewer


PERSON, TANK = ("person",), ("g", "rep")
STUDIES = {
    study.name: study
    for study in [
        *DEPENDENT,
        *MISSING,
        Study(
            "years_by_arm",
            "year * g",
            r.gaussian(3),
            years(200),
            lambda t: 40 + b(t) * (t.year - 2015),
        ),
        Study(
            "dates_by_arm",
            "date * g",
            r.gaussian(8),
            dates(150),
            lambda t: 120 + (3 + 6 * b(t)) * elapsed(t),
        ),
        Study(
            "hump_in_years",
            "year + I(year ** 2) + g",
            r.gaussian(2),
            years(80),
            lambda t: 30 - 0.15 * (t.year - 2013) ** 2 + b(t),
        ),
        Study(
            "cubic_in_years",
            "year + I(year ** 2) + I(year ** 3) + g",
            r.gaussian(1),
            years(120),
            lambda t: 0.01 * (t.year - 2015) ** 3 - 0.4 * (t.year - 2015) + b(t),
        ),
        Study(
            "house_prices",
            "price * area + g",
            r.gaussian(150),
            prices(120),
            lambda t: 300 + 2e-3 * t.price + 3 * t.area + 2e-6 * t.price * t.area + 80 * b(t),
        ),
        Study(
            "before_and_after",
            "before + after + g",
            r.gaussian(1),
            twins(100, 0.2),
            lambda t: 8 * (t.after - t.before) + 0.5 * b(t),
        ),
        Study(
            "faint_difference",
            "before + after + g",
            r.gaussian(1),
            twins(60, 0.05),
            lambda t: 4 * (t.after - t.before) + 0.02 * t.before,
        ),
        Study(
            "calibration_line",
            "x + g",
            r.gaussian(0.01),
            plain(24),
            lambda t: 1000 * t.x + 0.01 * b(t),
        ),
        Study("no_effects", "x + g", r.gaussian(5), plain(40, levels="abc"), lambda t: 7 + 0 * t.x),
        Study("eight_rows", "x + g", r.gaussian(2), plain(8), lambda t: 10 + 0.1 * t.x + 3 * b(t)),
        Study(
            "rare_sites",
            "site + g",
            r.gaussian(1),
            sites(200, 10, 2),
            lambda t: 5 + site_effects(t, 2) + 0.3 * b(t),
        ),
        Study(
            "cell_means",
            "0 + g + year",
            r.gaussian(0.5),
            years(60),
            lambda t: 1000 + 0.2 * (t.year - 2015) + b(t),
        ),
        Study(
            "twelve_columns",
            columns_of(12),
            r.gaussian(2),
            many(50, 12),
            lambda t: alternating(t, 1) + b(t),
        ),
        Study(
            "outliers",
            "year * g",
            r.student_t(2, 3),
            years(150),
            lambda t: 20 + 0.5 * b(t) * (t.year - 2015),
        ),
        Study(
            "mostly_undetected",
            "x + g",
            r.detected(1, 2.2),
            plain(400),
            lambda t: (t.x - 50) / 29 + 0.2 * b(t),
        ),
        Study(
            "trace_amounts",
            "year + g",
            r.lognormal(1, 0.004),
            years(300),
            lambda t: -7 + 0.12 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "incomes",
            "log(price) + g",
            r.lognormal(0.5),
            prices(90),
            lambda t: 2 + 0.7 * np.log(t.price) + 0.2 * b(t),
        ),
        Study(
            "short_follow_up",
            "year + g",
            r.weibull(1.3, 200),
            years(400),
            lambda t: 6.8 + 0.04 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "long_follow_up",
            "year + g",
            r.weibull(1.3, 1000),
            years(200),
            lambda t: 6.8 + 0.04 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "bathtub_hazard",
            "year + g",
            r.hazards(lambda t: 2 * np.exp(-8 * t) + 0.03 + (t / 12) ** 4, 12),
            years(300),
            lambda t: 0.04 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "yearly_visits",
            "x + g",
            r.hazards(lambda t: 0.4 + 0 * t, 8, whole=True),
            plain(400),
            lambda t: 0.015 * (t.x - 50) + 0.4 * b(t),
        ),
        Study(
            "claim_sizes",
            "price + g",
            r.gamma(1.5),
            prices(150),
            lambda t: 6 + 1.5e-6 * t.price - 0.3 * b(t),
        ),
        Study(
            "cover_shares",
            "date * g",
            r.beta(12),
            dates(100),
            lambda t: -0.7 + (0.3 + 0.5 * b(t)) * elapsed(t),
        ),
        Study(
            "steep_threshold",
            "x + g",
            r.bernoulli(),
            plain(1000),
            lambda t: 0.5 * (t.x - 50) + 0.5 * b(t),
        ),
        Study(
            "threshold_off_centre",
            "x + g",
            r.bernoulli(),
            plain(600),
            lambda t: 0.2 * (t.x - 75) - 0.7 * b(t),
        ),
        Study(
            "flat_odds", "price + area + g", r.bernoulli(), prices(200), lambda t: 0.3 + 0 * t.area
        ),
        Study(
            "odds_by_year",
            "year * g",
            r.bernoulli(),
            years(400),
            lambda t: -0.5 + 0.15 * b(t) * (t.year - 2015),
        ),
        Study(
            "rare_events",
            "x + g",
            r.bernoulli(),
            plain(4000, 20, 80),
            lambda t: -5 + 0.05 * (t.x - 50) + 0.6 * b(t),
        ),
        Study(
            "odds_by_difference",
            "before + after + g",
            r.bernoulli(),
            twins(300, 0.3),
            lambda t: 3 * (t.after - t.before) + 0.4 * b(t),
        ),
        Study(
            "odds_in_small_sites",
            "site + g",
            r.bernoulli(),
            sites(600, 10, 12),
            lambda t: site_effects(t, 0.5) + 0.5 * b(t),
        ),
        Study(
            "ten_risk_factors",
            columns_of(10),
            r.bernoulli(),
            many(250, 10),
            lambda t: alternating(t, 0.6) + 0.5 * b(t),
        ),
        Study(
            "small_trial",
            "x + g",
            r.bernoulli(),
            plain(60, 20, 80),
            lambda t: 0.04 * (t.x - 50) + b(t) - 0.5,
        ),
        Study(
            "probit_doses",
            "log(x) + g",
            r.bernoulli("probit"),
            plain(300, 1, 1000),
            lambda t: 2 * (np.log(t.x) - 5.5) + 0.4 * b(t),
        ),
        Study(
            "conversions",
            "date + g",
            r.binomial(),
            with_column(dates(60), "trials", trials),
            lambda t: -2 + 0.4 * elapsed(t) + 0.3 * b(t),
        ),
        Study(
            "counts_by_year",
            "year * g",
            r.counts(),
            years(120),
            lambda t: 1 + 0.1 * b(t) * (t.year - 2015),
        ),
        Study(
            "epidemic_growth",
            "date + g",
            r.counts(),
            dates(80),
            lambda t: 1 + 6 * elapsed(t) + 0.1 * b(t),
        ),
        Study(
            "accident_rates",
            "year + g + offset(log(hours))",
            r.counts(exposure="hours"),
            with_column(years(150), "hours", hours),
            lambda t: -8.5 - 0.05 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "overdispersed_visits",
            "price + area + g",
            r.counts(1.5),
            prices(200),
            lambda t: 0.5 + 1e-6 * t.price + 0.004 * t.area - 0.4 * b(t),
        ),
        Study(
            "empty_traps",
            "year + g",
            r.counts(zeros=0.3),
            years(200),
            lambda t: 1.2 + 0.05 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "doctor_visits",
            "year + g",
            r.hurdle(r.positive_counts(2), families.NegativeBinomial(hurdle="~ g"), 0.4),
            years(300),
            lambda t: 1.2 + 0.05 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "papers",
            "year + g",
            r.hurdle(r.positive_counts(), "hurdle-poisson", 0.3),
            years(200),
            lambda t: 0.5 + 0.05 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "nights_in_hospital",
            "x + g",
            r.positive_counts(1.5),
            plain(200),
            lambda t: 0.5 + 0.015 * t.x + 0.4 * b(t),
        ),
        Study(
            "yearly_claims",
            "year + g",
            r.hurdle(r.gamma(2), "hurdle-gamma", 0.8),
            years(400),
            lambda t: 8 + 0.05 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "donations",
            "x + g",
            r.hurdle(r.lognormal(0.6), families.LogNormal(hurdle="~ x"), 0.6),
            plain(200),
            lambda t: 3 + 0.04 * t.x + 0.4 * b(t),
        ),
        Study(
            "plant_cover",
            "x + g",
            r.hurdle(r.beta(8), families.Beta(hurdle=True, ones=True), 0.2, 0.1),
            plain(150),
            lambda t: -1 + 0.015 * t.x + 0.4 * b(t),
        ),
        Study(
            "clumped_counts",
            "year + g",
            r.linear_counts(0.4),
            years(150),
            lambda t: 1.2 + 0.08 * (t.year - 2015) + 0.4 * b(t),
        ),
        Study(
            "seed_trays",
            "date + g",
            r.beta_binomial(10),
            with_column(dates(80), "trials", trials),
            lambda t: -1 + 0.4 * elapsed(t) + 0.3 * b(t),
        ),
        Study(
            "ratings_by_year",
            "year + g",
            r.ratings(-1.5, 0, 1.5),
            years(200),
            lambda t: 0.2 * (t.year - 2015) + 0.5 * b(t),
        ),
        Study(
            "steep_grades",
            "x + g",
            r.ratings(-7, 0, 7),
            plain(400),
            lambda t: 0.3 * (t.x - 50) + 0.8 * b(t),
        ),
        Study(
            "twelve_tanks",
            "g + (1 | g:rep)",
            r.gaussian(1),
            tanks(12, 10),
            lambda t: 20 + 0 * b(t),
            (Effects(TANK, 1.5),),
        ),
        Study(
            "six_tanks",
            "g + (1 | g:rep)",
            r.gaussian(1),
            tanks(6, 12),
            lambda t: 20 + 2 * b(t),
            (Effects(TANK, 1.5),),
        ),
        Study(
            "split_plot",
            "g + dose + (1 | block/g)",
            r.gaussian(13),
            split_plot,
            lambda t: 80 + 70 * t.dose + 6 * b(t),
            (Effects(("block",), 14), Effects(("block", "g"), 11)),
        ),
        Study(
            "five_people",
            "year + g + (1 | person)",
            r.gaussian(2),
            people(5, 10, False),
            lambda t: 50 + 0.5 * (t.year - 2020) + b(t),
            (Effects(PERSON, 4),),
        ),
        Study(
            "many_pairs",
            "g + (1 | person)",
            r.gaussian(1),
            people(300, 2, False),
            lambda t: 170 + 0.2 * b(t),
            (Effects(PERSON, 9),),
        ),
        Study(
            "growth_by_year",
            "year * g + (year | person)",
            r.gaussian(1),
            people(20, 10),
            lambda t: 100 + (1 + 0.4 * b(t)) * (t.year - 2020),
            (Effects(PERSON, 3), Effects(PERSON, 0.5, "year - 2018")),
        ),
        Study(
            "people_and_items",
            "g + (1 | person) + (1 | item)",
            r.gaussian(80),
            crossed,
            lambda t: 600 + 25 * b(t),
            (Effects(PERSON, 70), Effects(("item",), 40)),
        ),
        Study(
            "lake_levels",
            "year + g",
            r.correlated("ar1(year)", lambda s, t: 4 * 0.7 ** abs(s - t)),
            one_series,
            lambda t: 580 - 0.02 * (t.year - 1960) + b(t),
        ),
        Study(
            "trial_with_dropout",
            "year * g",
            r.correlated(
                "unstructured(year | person)",
                lambda s, t: (s - 2010) * (t - 2010) * (0.4 + 0.6 * 0.5 ** abs(s - t)),
            ),
            with_dropout(people(80, 5), 0.1),
            lambda t: 25 - (1 + b(t)) * (t.year - 2015),
        ),
        Study(
            "meta_analysis",
            "g + (1 | person)",
            r.known_sds(),
            with_column(people(14, 1), "se", lambda rng, n: rng.uniform(0.1, 0.4, n)),
            lambda t: 0.3 + 0.2 * b(t),
            (Effects(PERSON, 0.3),),
        ),
        Study(
            "tanks_of_counts",
            "g + (1 | g:rep)",
            r.counts(),
            tanks(16, 6),
            lambda t: 1.5 + 0.3 * b(t),
            (Effects(TANK, 0.5),),
        ),
        Study(
            "herds",
            "year + g + (1 | person)",
            r.binomial(),
            with_column(people(15, 4, False), "trials", trials),
            lambda t: -1.5 - 0.3 * (t.year - 2016) + 0.4 * b(t),
            (Effects(PERSON, 0.7),),
        ),
        Study(
            "very_unlike_people",
            "g + (1 | person)",
            r.bernoulli(),
            people(30, 16, False),
            lambda t: 1.0 * b(t) - 0.5,
            (Effects(PERSON, 3),),
        ),
        Study(
            "seasons",
            "s(date) + g",
            r.gaussian(1),
            dates(300),
            lambda t: 10 + 4 * np.sin(2 * np.pi * elapsed(t)) + 0.5 * b(t),
        ),
        Study(
            "calls_by_hour",
            "s(x, period=24) + g",
            r.counts(),
            plain(300),
            lambda t: np.exp(np.cos(2 * np.pi * (t.x - 14) / 24)) / 2 + 0.3 * b(t),
        ),
        Study(
            "sales_surface",
            "s(date, x) + g",
            r.gaussian(1),
            with_column(dates(400), "x", lambda rng, n: rng.uniform(2e4, 9e4, n)),
            lambda t: 4 * np.sin(3 * elapsed(t) + t.x / 3e4) + 0.5 * b(t),
        ),
    ]
}

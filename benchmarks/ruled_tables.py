"""Made-up tables, one for each kind of rule. Each has a check of its own, in plain pandas."""

from collections.abc import Callable

import numpy as np
import pandas as pd

Check = Callable[[pd.DataFrame], pd.Series]
"""Which rows are possible."""
Made = tuple[dict[str, object], Check]
TABLES: dict[str, Callable[[int, np.random.Generator], Made]] = {}


def _table(make: Callable[[int, np.random.Generator], Made]) -> None:
    TABLES[make.__name__.strip("_").replace("_", " ")] = make


def make(kind: str, rows: int, seed: int = 0) -> tuple[pd.DataFrame, Check]:
    """With three more columns, that keep no rule."""
    rng = np.random.default_rng(seed)
    columns, check = TABLES[kind](rows, rng)
    score = rng.normal(50, 12, rows)
    others = {
        "score": score.round().astype(int),
        "group": np.where(score + rng.normal(0, 15, rows) > 50, "high", "low"),
        "colour": rng.choice(["red", "green", "blue", "grey"], rows, p=[0.4, 0.3, 0.2, 0.1]),
    }
    return pd.DataFrame(columns | others), check


def _money(rng: np.random.Generator, rows: int, usual: float) -> np.ndarray:
    return rng.lognormal(np.log(usual), 0.6, rows).round(2)


def _days(rng: np.random.Generator, rows: int, span: int) -> pd.Series:
    return pd.Series(
        pd.Timestamp("2018-01-01") + pd.to_timedelta(rng.integers(span, size=rows), "D")
    )


def _close(one: pd.Series, other: pd.Series | float, within: float = 0.011) -> pd.Series:
    return ~((one - other).abs() > within)


def _pairs_of(real: dict[str, object], *names: str) -> Check:
    known = pd.MultiIndex.from_arrays([real[name] for name in names])
    return lambda d: pd.Series(pd.MultiIndex.from_frame(d[list(names)]).isin(known))


@_table
def _sums(n: int, rng: np.random.Generator) -> Made:
    base, bonus = _money(rng, n, 2_000), _money(rng, n, 300) * (rng.random(n) < 0.4)
    extra, tax = _money(rng, n, 150), (base * rng.uniform(0.1, 0.3, n)).round(2)
    gross = (base + bonus + extra).round(2)
    columns = {"base": base, "bonus": bonus, "extra": extra, "gross": gross, "tax": tax}
    return (
        columns | {"net": (gross - tax).round(2)},
        lambda d: (
            _close(d.gross, d.base + d.bonus + d.extra)
            & _close(d.net, d.gross - d.tax)
            & (d.net >= 0)
        ),
    )


@_table
def _fixed_total(n: int, rng: np.random.Generator) -> Made:
    hours = rng.multinomial(1_440, rng.dirichlet([16, 12, 4, 6, 8], n))
    columns = dict(zip(["sleep", "work", "meals", "chores", "leisure"], hours.T, strict=True))
    return columns, lambda d: (d[list(columns)].sum(axis=1) == 1_440) & (d.meals >= 0)


@_table
def _constant_difference(n: int, rng: np.random.Generator) -> Made:
    school, years = rng.integers(8, 21, n), rng.gamma(3, 6, n).astype(int).clip(max=50)
    columns = {"school": school, "experience": years, "age": school + years + 6}
    return columns, lambda d: (d.age == d.school + d.experience + 6) & (d.experience >= 0)


@_table
def _products(n: int, rng: np.random.Generator) -> Made:
    price, count = _money(rng, n, 20), rng.poisson(3, n) + 1
    cost = (price * count).round(2)
    columns = {"price": price, "count": count, "cost": cost, "vat": (0.175 * cost).round(2)}
    return columns, lambda d: _close(d.cost, d.price * d["count"]) & _close(d.vat, 0.175 * d.cost)


@_table
def _ratio_with_a_power(n: int, rng: np.random.Generator) -> Made:
    height = rng.normal(170, 9, n).round(1)
    weight = (rng.lognormal(3.25, 0.17, n) * height**2 / 1e4).round(1)
    columns = {"height": height, "weight": weight, "bmi": (1e4 * weight / height**2).round(1)}
    return columns, lambda d: _close(d.bmi, 1e4 * d.weight / d.height**2, 0.11)


@_table
def _orders(n: int, rng: np.random.Generator) -> Made:
    ordered = _days(rng, n, 1_500)
    sent = ordered + pd.to_timedelta(rng.poisson(2, n), "D")
    arrived = sent + pd.to_timedelta(1 + rng.poisson(4, n), "D")
    size = rng.poisson(2, n) + 1
    columns = {"ordered": ordered, "sent": sent, "arrived": arrived, "size": size}
    return columns | {
        "adults": rng.binomial(size - 1, 0.6) + 1
    }, lambda d: (d.ordered <= d.sent) & (d.sent < d.arrived) & (d.adults <= d["size"])


@_table
def _order_of_a_sum(n: int, rng: np.random.Generator) -> Made:
    rent, food = _money(rng, n, 600), _money(rng, n, 300)
    spent = (rent + food + _money(rng, n, 120)).round(2)
    return {"rent": rent, "food": food, "spent": spent}, lambda d: d.rent + d.food < d.spent + 0.005


@_table
def _code_and_name(n: int, rng: np.random.Generator) -> Made:
    shop = rng.choice(20, n, p=(weights := rng.uniform(1, 2.5, 20)) / weights.sum())
    towns = np.array(
        [
            f"{a}{b}"
            for a in ("Ash", "Elm", "Oak", "Yew")
            for b in ["ton", "by", "ham", "ley", "wick"]
        ]
    )
    columns = {
        "shop": 1_000 + 37 * shop,
        "town": towns[shop],
        "region": np.array(list("NSEW"))[shop % 4],
    }
    return columns, _pairs_of(columns, "shop", "town", "region")


@_table
def _two_fix_one(n: int, rng: np.random.Generator) -> Made:
    zone, ticket = rng.integers(5, size=n), rng.integers(3, size=n)
    fare = rng.permutation(np.arange(150, 900, 50)).reshape(5, 3)[zone, ticket]
    columns = {
        "zone": np.array(list("ABCDE"))[zone],
        "ticket": np.array(["day", "week", "single"])[ticket],
        "fare": fare,
    }
    return columns, _pairs_of(columns, "zone", "ticket", "fare")


@_table
def _bands(n: int, rng: np.random.Generator) -> Made:
    def band(values: pd.Series | np.ndarray, cuts: list[int]) -> np.ndarray:
        return np.array(["lowest", "low", "middle", "high", "highest"])[np.digitize(values, cuts)]

    ages, incomes = [25, 35, 50, 65], [15_000, 25_000, 40_000, 60_000]
    age, income = rng.integers(18, 85, n), _money(rng, n, 30_000).round().astype(int)
    columns = {
        "age": age,
        "age_band": band(age, ages),
        "income": income,
        "class": band(income, incomes),
    }
    return (
        columns,
        lambda d: (d.age_band == band(d.age, ages)) & (d["class"] == band(d.income, incomes)),
    )


@_table
def _prefix(n: int, rng: np.random.Generator) -> Made:
    codes = pd.Series(
        rng.choice([f"{letter}{digit}0" for letter in "ACEJKM" for digit in range(4)], n)
    )
    return {"diagnosis": codes, "chapter": codes.str[0]}, lambda d: d.diagnosis.str[0] == d.chapter


@_table
def _blanks_on_a_condition(n: int, rng: np.random.Generator) -> Made:
    age = rng.integers(0, 80, n)
    status = np.where(
        age < 16, "child", rng.choice(["employed", "seeking", "inactive"], n, p=[0.6, 0.1, 0.3])
    )
    works = status == "employed"
    columns = {
        "age": age,
        "status": status,
        "hours": np.where(works, rng.integers(8, 60, n), np.nan),
        "trade": np.where(works, rng.choice(["retail", "care", "building"], n), None),
        "married": np.where(age < 16, None, rng.choice(["yes", "no"], n)),
    }
    return (
        columns,
        lambda d: (
            ((d.status == "employed") == d.hours.notna())
            & (d.hours.isna() == d.trade.isna())
            & ((d.age < 16) == d.married.isna())
        ),
    )


@_table
def _missing_code(n: int, rng: np.random.Generator) -> Made:
    level, off = rng.normal(0, 1, n), rng.random(n) < 0.08
    readings = (1_000 + 150 * (level + rng.normal(0, 0.8, (5, n)))).round().astype(int)
    columns = {f"sensor{i}": np.where(off, -999, own) for i, own in enumerate(readings)}
    return columns, lambda d: (d[list(columns)] == -999).sum(axis=1).isin([0, 5])


@_table
def _parts_of_a_date(n: int, rng: np.random.Generator) -> Made:
    day = _days(rng, n, 2_000)
    columns = {"day": day, "year": day.dt.year, "month": day.dt.month, "weekday": day.dt.day_name()}
    return (
        columns,
        lambda d: (
            (d.year == d.day.dt.year)
            & (d.month == d.day.dt.month)
            & (d.weekday == d.day.dt.day_name())
        ),
    )


@_table
def _clocks(n: int, rng: np.random.Generator) -> Made:
    def minutes(clock: pd.Series) -> pd.Series:
        return clock // 100 * 60 + clock % 100

    start, length = rng.normal(900, 330, n).astype(int) % 1_440, rng.gamma(3, 40, n).astype(int)
    ends = {"start": start, "end": (start + length) % 1_440}
    columns = {name: own // 60 * 100 + own % 60 for name, own in ends.items()} | {"length": length}
    return (
        columns,
        lambda d: (
            ((minutes(d.start) + d.length - minutes(d.end)) % 1_440 == 0)
            & (d[["start", "end"]] % 100 < 60).all(axis=1)
        ),
    )


@_table
def _durations(n: int, rng: np.random.Generator) -> Made:
    start = _days(rng, n, 400) + pd.to_timedelta(rng.integers(86_400, size=n), "s")
    length = rng.gamma(2, 30, n).astype(int) + 1
    columns = {"start": start, "end": start + pd.to_timedelta(length, "min"), "minutes": length}
    return columns, lambda d: _close((d.end - d.start).dt.total_seconds() / 60, d.minutes, 0.51)


@_table
def _time_zones(n: int, rng: np.random.Generator) -> Made:
    hours, zone = {"east": 5, "middle": 6, "west": 8}, rng.choice(["east", "middle", "west"], n)
    local = _days(rng, n, 400) + pd.to_timedelta(rng.integers(1_440, size=n), "min")
    utc = local + pd.to_timedelta(pd.Series(zone).map(hours), "h")
    return {
        "zone": zone,
        "local": local,
        "utc": utc,
    }, lambda d: (d.utc - d.local).dt.total_seconds() == 3_600 * d.zone.map(hours)


@_table
def _lattices(n: int, rng: np.random.Generator) -> Made:
    columns = {
        "loan": 250 * (1 + _money(rng, n, 60).astype(int)),
        "signed": rng.choice(pd.bdate_range("2015-01-01", "2023-12-31"), n),
        "born": rng.choice(pd.date_range("1950-01-01", "2000-12-01", freq="MS"), n),
    }
    return (
        columns,
        lambda d: (d.loan % 250 == 0) & (d.signed.dt.day_of_week < 5) & (d.born.dt.day == 1),
    )


@_table
def _narrow_support(n: int, rng: np.random.Generator) -> Made:
    centres = pd.DataFrame(rng.uniform([30, -120], [48, -75], (8, 2)), list("ABCDEFGH"))
    city = rng.choice(centres.index, n)
    north, east = (centres.loc[city].to_numpy() + rng.normal(0, 0.08, (n, 2))).round(4).T
    return {"city": city, "north": north, "east": east}, lambda d: pd.Series(
        (np.abs(d[["north", "east"]].to_numpy() - centres.reindex(d.city).to_numpy()) < 1).all(
            axis=1
        )
    )

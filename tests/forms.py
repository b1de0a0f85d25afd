"""Forms that the cells of a column can share, drawn at random, each with a test of one cell."""

import datetime
import re
import uuid
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

ROWS = 4_000


class Form(NamedTuple):
    cells: list[str]
    holds: Callable[[str], object]
    promise: str = ""
    """`codes`: the same values come back. `ids`: no value comes twice."""


def pick(rng, *options):
    return options[rng.integers(len(options))]


def matching(pattern):
    return re.compile(pattern).fullmatch


def _moments(rng):
    first = pd.Timestamp(int(rng.integers(1935, 2030)), 1, 1)
    return first + pd.to_timedelta(
        rng.integers(pick(rng, 200, 900, 9_000) * 86_400, size=ROWS), "s"
    )


def dates(rng, format=None):
    digits = "%Y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"
    format = format or pick(rng, *digits, *digits, "%d/%m/%Y", "%Y-%m", "%b %d, %Y %H:%M")
    code = pick(rng, None, None, "0", "99999999")
    cells = [code if code and rng.random() < 0.2 else own for own in _moments(rng).strftime(format)]

    def holds(text):
        return text == code or datetime.datetime.strptime(text, format).strftime(format) == text

    return Form(cells, holds)


def _iso(seconds):
    days, rest = divmod(seconds, 86_400)
    parts = zip((rest // 3_600, rest // 60 % 60, rest % 60), "HMS", strict=True)
    time = "".join(f"{n}{unit}" for n, unit in parts if n)
    return "P" + f"{days}D" * bool(days) + f"T{time}" * bool(time)


def _go(s):
    return f"{s // 3_600}h" * (s >= 3_600) + f"{s // 60 % 60}m" * (s >= 60) + f"{s % 60}s"


DURATIONS = {
    "clock": lambda s: f"{s // 3_600:02}:{s // 60 % 60:02}:{s % 60:02}",
    "hours": lambda s: f"{s // 3_600}:{s // 60 % 60:02}",
    "python": lambda s: str(datetime.timedelta(seconds=s)),
    "pandas": lambda s: str(pd.Timedelta(seconds=s)),
    "iso": _iso,
    "go": _go,
    "words": lambda s: f"{s // 3_600} h {s // 60 % 60} min",
}


def durations(rng, name=None):
    """A cell must be the spelling of a whole number of steps."""
    name = name or pick(rng, *DURATIONS)
    step = pick(rng, 60, 900, *[1] * (name not in ("hours", "words")))
    least = -100_000 // step if name in ("python", "pandas") and rng.random() < 0.5 else 1
    steps = rng.integers(least, 300_000 // step, ROWS)
    valid = {
        DURATIONS[name](step * n)
        for n in range(2 * least - 9, 400_000 // step)
        if least < 0 or n >= 0
    }
    if name == "go":  # too few cells may be short enough to show that zeros in front are left out
        valid |= {zeros + text for text in valid for zeros in ("0m", "0h", "0h0m")}
    return Form(
        [DURATIONS[name](int(step * n)) for n in steps], (valid | {"PT0S", "PT0M"}).__contains__
    )


def numbers(rng):
    prefix, suffix = pick(
        rng,
        *[(own, "") for own in ("", "$", "£", "CAD ", "Rs. ", "~")],
        *[("", own) for own in ("%", " €", " kg", "cm", " °C", " mg/dL", "x", " years", "K")],
    )
    decimals, (mark, group) = pick(rng, 0, 1, 2), pick(rng, (".", ""), (".", ","), (",", "."))
    negative = pick(
        rng, None, None, "-{}", "({})" if not suffix.strip("%") and prefix in "$£" else None
    )
    amounts = rng.lognormal(7 if group else pick(rng, 3, 7), 1, ROWS) + 1
    bare = pick(rng, None, "0", "all") if prefix or suffix else None

    def spelled(amount):
        digits = f"{amount:,.{decimals}f}".translate({ord(","): group, ord("."): mark})
        if bare and rng.random() < 0.4:
            return digits if bare == "all" else bare
        text = prefix + digits + suffix
        return negative.format(text) if negative and rng.random() < 0.3 else text

    whole = rf"\d{{1,3}}(\{group}\d{{3}})*" if group else r"\d+"
    digits = whole + rf"\{mark}\d{{{decimals}}}" * bool(decimals)
    own = re.escape(prefix) + digits + re.escape(suffix)
    forms = [own, {"all": digits, "0": "0", None: own}[bare]]
    forms += [re.escape(negative).replace(r"\{\}", f"({own}|{forms[1]})")] if negative else []
    return Form([spelled(own) for own in amounts], matching("|".join(forms)))


def codes(rng):
    def digits(width):
        return "".join(map(str, rng.integers(10, size=width)))

    kind = pick(rng, "padded", "mixed", "dotted", "long")
    values = {
        "padded": lambda: {f"0{digits(4)}", *(digits(5) for _ in range(9))},
        "mixed": lambda: {"7", "07", *("0" + digits(rng.integers(1, 12)) for _ in range(8))},
        "dotted": lambda: {
            digits(3) + end for end in ("", ".0", ".00", ".1", ".10", ".25") for _ in "ab"
        },
        "long": lambda: {digits(rng.integers(16, 30)) for _ in range(8)},
    }[kind]()
    return Form([*map(str, rng.choice(sorted(values), ROWS))], values.__contains__, "codes")


def ids(rng, kind=None):
    serials = rng.permutation(ROWS) + 1

    def letters(alphabet, count):
        return "".join(rng.choice([*alphabet], count))

    make, pattern = {
        "serial": (lambda n: f"P-{n:06}", r"P-\d{6}"),
        "two series": (lambda n: f"{'MF'[n % 2]}{n:07}", r"[MF]\d{7}"),
        "padded": (lambda n: f"{n:08}", r"\d{8}"),
        "hash sign": (lambda n: f"#{n + 20_000}", r"#\d{5}"),
        "groups": (lambda n: f"{n % 899 + 100}-{n % 97:02}-{n:04}", r"\d{3}-\d\d-\d{4}"),
        "plate": (
            lambda n: f"{letters('ABCDEFGHKLMNPRST', 2)}{n:05}{letters('ABCDEFGHXYZ', 1)}",
            r"[A-Z]{2}\d{5}[A-Z]",
        ),
        "long": (lambda n: f"4{letters('0123456789', 17)}", r"\d{18}"),
        "hex": (lambda n: rng.bytes(12).hex(), "[0-9a-f]{24}"),
        "token": (
            lambda n: f"cus_{letters('abcdefghjkXYZWQRST0123456789', 14)}",
            r"cus_[0-9A-Za-z]{14}",
        ),
        "uuid": (
            lambda n: str(uuid.UUID(bytes=rng.bytes(16), version=4)),
            r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}",
        ),
        "e-mail": (
            lambda n: f"{letters('abcdefgh', 5)}.{n}@mail.test",
            r"[a-z.\d]+@[a-z]+\.[a-z]+",
        ),
    }[kind or pick(rng, *ID_KINDS)]
    return Form([make(int(n)) for n in serials], matching(pattern), "ids")


ID_KINDS = (
    "serial",
    "two series",
    "padded",
    "hash sign",
    "groups",
    "plate",
    "long",
    "hex",
    "token",
    "uuid",
    "e-mail",
)
FAMILIES = (dates, durations, numbers, codes, ids)


def faults(form, cells):
    """What is wrong with these synthetic cells."""
    found = []
    for text in dict.fromkeys(cells):
        try:
            found += [] if form.holds(text) else [text]
        except (ValueError, TypeError):
            found.append(text)
    if form.promise == "codes":
        found += [f"lost {text}" for text in set(form.cells) - set(cells)]
    if form.promise == "ids" and len(set(cells)) < len(cells):
        found.append("repeats")
    if not form.promise and len(set(cells)) < len(set(form.cells)) / 2:
        found.append("too few values")
    return found[:4]

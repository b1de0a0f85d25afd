"""A database's evaluation, as words and tables for a terminal or a page."""

from collections.abc import Iterator
from typing import Any

from dpbeam.reports.figures import Figures, fixed, short

_ROLES = ("real", "synthetic")
_MOST_COLUMNS = 3
KEY = (
    "TVD is the total variation distance: 0 is identical, and 1 is disjoint. Sizes is the TVD of "
    "how many rows each parent has, zero included. Ties is the error of the five pairs of columns "
    "that random keys harm most, as a share of theirs: 0 is perfect, and 1 is no better than "
    "random. No keys is the same without the keys into public tables, and the floor is what "
    "sampling alone would give."
)


def sampling_note(scores: dict[str, Any]) -> str | None:
    shares = scores["sampled_units"]
    if min(shares.values()) == 1:
        return None
    return (
        f"Links and siblings are of a sample of whole units: {shares['real']:.1%} of the real "
        f"ones, and {shares['synthetic']:.1%} of the synthetic ones. The rest is of all rows."
    )


def _counts(by_role: dict[str, int]) -> str:
    return " / ".join(f"{by_role[role]:,}" for role in _ROLES)


def _tables(tables: dict[str, Any]) -> Figures:
    lines = []
    for name, own in tables.items():
        floors = own["baselines"]["sampling_floor"]
        errors = (f"{fixed(tvd)} ({fixed(floors[order])})" for order, tvd in own["tvd"].items())
        furthest = max(own["columns"], key=own["columns"].get, default="")
        lines.append([name, _counts(own["rows"]), *errors, furthest])
    heads = ["table", "rows, real / synthetic", "1-way", "2-way", "furthest column"]
    return Figures("Mean TVD without the keys, and its sampling floor", heads, lines)


def _keys(tables: dict[str, Any]) -> Figures:
    lines = []
    for name, own in tables.items():
        if own["repeated_keys"]:
            lines.append(
                [f"{name}({', '.join(own['key'])})", _counts(own["repeated_keys"]), "", ""]
            )
        for key in own["references"]:
            words = f"{name}({', '.join(key['columns'])}) to {key['table']}"
            lines.append([words, "", _counts(key["orphans"]), _counts(key["blank"])])
    return Figures("Keys, real / synthetic", ["key", "repeated", "orphans", "blank"], lines)


def link_name(link: dict[str, Any]) -> str:
    one, other = link["tables"]
    by = ", ".join(link.get("columns", ()))
    return {
        "parent": f"{one} > {other}",
        "grandparent": f"{one} >> {other}",
        "through": f"{one} with {other} ({by})",
        "siblings": f"{one} with {'each other' if one == other else other}",
    }.get(link["kind"], f"{one} > {other} ({by})")


def _link(link: dict[str, Any]) -> list[str]:
    sizes, ties = link["sizes"], link["ties"]
    means = sizes and sizes["mean"]
    return [
        link_name(link),
        " / ".join(short(means[role]) for role in _ROLES) if means else "",
        f"{fixed(sizes['tvd'])} ({fixed(sizes['random_keys'])})" if sizes else "",
        f"{fixed(ties['share'])} (1)" if ties and ties["share"] is not None else "n/a",
        fixed(ties and ties["share_without_keys"]),
        fixed(ties and ties["sampling_floor"]),
    ]


def _agreement(siblings: list[dict[str, Any]]) -> Iterator[list[str]]:
    for link in siblings:
        columns = link.get("agreement", {})
        alike = sorted(columns, key=lambda n: columns[n]["random_keys"] - columns[n]["real"])
        for name in alike[:_MOST_COLUMNS]:
            yield [f"{link['tables'][0]}.{name}", *map(fixed, columns[name].values())]


def pair_lines(link: dict[str, Any], which: str) -> list[list[str]]:
    """`which` is "worst" or "strongest"."""
    return [
        [
            " × ".join(map(".".join, zip(link["tables"], pair["columns"], strict=True))),
            fixed(pair["tvd"]),
            fixed(pair["random_keys"]),
        ]
        for pair in (link["ties"] or {}).get(which, ())
    ]


PAIR_HEADS = ["columns", "TVD", "random keys"]


def database_tables(scores: dict[str, Any]) -> Iterator[Figures]:
    links = [*scores["links"], *scores["siblings"]]
    heads = ["link", "mean size", "sizes", "ties", "no keys", "floor"]
    tables = [
        _tables(scores["tables"]),
        _keys(scores["tables"]),
        Figures("Links, real / synthetic (random keys)", heads, list(map(_link, links))),
        Figures(
            "The worst pair across each link",
            PAIR_HEADS,
            [line for link in links for line in pair_lines(link, "worst")[:1]],
        ),
        Figures(
            "Siblings that agree, in the columns where real ones do most",
            ["column", *_ROLES, "random keys"],
            list(_agreement(scores["siblings"])),
        ),
    ]
    return (own for own in tables if own.lines)

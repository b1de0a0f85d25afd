"""Detroit's fire calls of 2015, with clearance time linked to the type of incident.

    python examples/histograms/detroit.py [FILE] [-o synthetic.csv] [--repeat 20]

FILE is the City of Detroit's raw file, from https://data.world/detroit/detroit-2015-fire-data, or
Jim King's coded copy, data/ground_truth_detroit.csv of https://github.com/JimKing100/PrivacyHistos.
Without it, this runs on a stand-in.
"""

import argparse
from pathlib import Path

import detroit_convert
import pandas as pd
import stand_ins
import yaml

import dpbeam

CONFIG = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))


def clearance(table: pd.DataFrame) -> pd.Series:
    return table.groupby("incident_type_c")["clear_n"].median()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", nargs="?", metavar="FILE")
    parser.add_argument("-o", "--output", default="detroit_synthetic.csv")
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--repeat", type=int, default=1, help="measure over so many releases")
    given = parser.parse_args()
    if Path(given.output).exists() or Path(f"{given.output}.privacy.json").exists():
        parser.error(f"{given.output} or its ledger exists. Choose another path with -o.")
    if given.path:
        real = detroit_convert.read(given.path)
    else:
        print("This is a stand-in. See --help for the real file.")
        real = detroit_convert.convert(stand_ins.fire_calls(20_000))

    results = [dpbeam.histograms(real, CONFIG, epsilon=given.epsilon) for _ in range(given.repeat)]
    Path(f"{given.output}.privacy.json").write_text(results[0].ledger.to_json(), encoding="utf-8")
    results[0].data.to_csv(given.output, index=False)
    for warning in results[0].ledger.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {given.output} and its ledger. What follows is for the steward's eyes.")

    gaps = pd.Series([abs(len(result.data) - len(real)) for result in results])
    print(f"Rows: {len(real):,} real. The synthetic count is off by a median of {gaps.median():g},")
    print(f"and is within 15 in {(gaps <= 15).sum()} of {given.repeat} releases.")
    unlinked = dpbeam.histograms(real, CONFIG | {"links": {}}, epsilon=given.epsilon)
    medians = {
        "calls": real["incident_type_c"].value_counts(),
        "real": clearance(real),
        "linked": pd.concat([clearance(result.data) for result in results], axis=1).median(axis=1),
        "not linked": clearance(unlinked.data),
    }
    print("Median seconds to clear, for the commonest types:")
    print(pd.DataFrame(medians).nlargest(8, "calls").round().astype("Int64").to_string())


if __name__ == "__main__":
    main()

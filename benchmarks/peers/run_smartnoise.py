"""smartnoise-synth at its defaults. The argument is a job, as `Briefing.job` writes it."""

import json
import sys
from pathlib import Path

import pandas as pd
from snsynth import Synthesizer
from snsynth.transform import BinTransformer, LabelTransformer, TableTransformer


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    table = pd.read_csv(job["input"]).astype(dict.fromkeys(job["bounds"], float))

    def transformer(name: str) -> BinTransformer | LabelTransformer:
        if name in job["sizes"]:
            return LabelTransformer(nullable=False)
        low, high = job["bounds"][name]
        blanks = bool(table[name].isna().any())
        return BinTransformer(bins=job["bins"], lower=low, upper=high, nullable=blanks)

    synthesizer = Synthesizer.create(job["mechanism"], epsilon=job["epsilon"], delta=job["delta"])
    synthesizer.fit(table, transformer=TableTransformer([transformer(name) for name in table]))
    drawn = pd.DataFrame(synthesizer.sample(len(table)))
    drawn.set_axis(table.columns, axis=1).to_csv(job["output"], index=False)


if __name__ == "__main__":
    main()

"""Every job that claims a guarantee, and those that the audit must catch, on built-in settings."""

import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dpbeam import privacyhistos
from dpbeam.audit.checks import Audit, Effort
from dpbeam.audit.findings import Fault, Result
from dpbeam.audit.jobs import Job
from dpbeam.descriptors.header import Header

STAND_IN = "people.csv"
_WIDE = [f"x{number}" for number in range(12)]
_TEXTS = {
    STAND_IN: "age,job,pay,since,member,latitude,seen\n",
    "visits.csv": "patient,cost,clinic,dose,day\n",
    "records.csv": "patient_id,age,job\n",
    "bills.csv": "payer,units,packs,ward,wing,due,paid\n",
    "types.yaml": "columns: {units: integer, packs: integer, ward: category, wing: category, "
    "due: float, paid: float}\n",
    "stays.csv": "payer,member,packs,ward,due\n",
    "stays.yaml": "columns: {member: {type: boolean, values: [false, true]}, packs: integer, "
    "ward: category, due: float}\n",
    "amounts.yaml": "columns: {x0: float, x1: category, x2: integer}\n",
    "wide.csv": ",".join(_WIDE) + "\n",
    "wide.yaml": "columns:\n" + "".join(f"  {x}: {{type: float, min: 0, max: 9}}\n" for x in _WIDE),
    "people.yaml": """columns:
  age: {type: integer, min: 18, max: 29, bins: 12}
  job: {type: category, values: [clerk, nurse, none]}
  member: {type: boolean, values: [false, true]}
""",
    "visits.yaml": """columns:
  cost: {type: float, min: 0, max: 100, bins: 4}
  clinic: {type: category, values: [A, B, C]}
""",
    "homes.csv": "home,town\n",
    "tenants.csv": "tenant,home,since\n",
    "repairs.csv": "tenant,firm,day\n",
    "firms.csv": "firm,town,size\na,answer 1,3\nb,answer 2,4\nc,answer 1,9\nd,answer 3,9\n",
    "homes.yaml": """tables:
  firms: {path: firms.csv, key: firm, public: true}
  homes: {path: homes.csv, key: home, schema: {columns: {town: category}}}
  tenants:
    path: tenants.csv
    key: tenant
    references: [{columns: home, table: homes}]
    schema: {columns: {since: integer}}
  repairs:
    path: repairs.csv
    references: [{columns: tenant, table: tenants}, {columns: firm, table: firms}]
    schema: {columns: {day: integer}}
""",
    "rules.yaml": "rules: [age <= pay, {column: member, fixed_by: job}]\n",
    "rows.yaml": """combo_dict: {work: [job, age], pay: [pay]}
links: {pay: {follows: [job], by: pay}}
num_dict: {age: [80, 10, 110], pay: [200, 10, 500]}
domain: {job: [clerk, nurse, none]}
""",
    "open.yaml": "combo_dict: {work: [job, age], club: [job, member]}\n",
    "bills.yaml": "combo_dict: {bill: [clinic, cost]}\nnum_dict: {cost: [50, 10, 100]}\n"
    "person_id: patient\n",
    "persons.yaml": """combo_dict: {place: [clinic], bill: [cost, dose]}
num_dict: {cost: [50, 10, 100]}
person_id: patient
per_person: [place]
sample_size: {0: 3, 5: 6}
""",
}
_TEXTS["repairs.yaml"] = _TEXTS["homes.yaml"] + "    order_by: day\n"
_TEXTS |= {
    "earlier.yaml": """tables:
  homes: {path: earlier_homes.csv, key: home}
  tenants: {path: earlier_tenants.csv, key: tenant, references: [{columns: home, table: homes}]}
""",
    "earlier_homes.csv": "home,town\n" + "".join(f"{n},answer {n % 3}\n" for n in range(300)),
    "earlier_tenants.csv": "tenant,home,since\n"
    + "".join(f"{n},{n % 250},{n % 250 % 3 * 9 + n % 7}\n" for n in range(600)),
}
_TYPED = pa.schema(
    {
        "count": pa.int16(),
        "kind": pa.dictionary(pa.int32(), pa.string()),
        "size": pa.float32(),
        "at": pa.timestamp("ms", "UTC"),
        "done": pa.bool_(),
    }
)
_CODED = Header.of(pa.schema({"taxi_i": pa.int64(), "trip": pa.int64()}))
_CODES = {"columns": {"trip": {"type": "integer", "min": 100, "max": 119}}}


def _public_table(rows: int = 900) -> pa.Table:
    """It has a rule, and columns that go together. Some are of other types than the stand-in's."""
    rng = np.random.default_rng(0)
    job, age = rng.integers(6, size=rows), rng.integers(1, 100, rows)
    answers = [f"answer {n}" for n in job]
    columns = {"age": age + 150 * job, "job": answers, "member": job > 2, "ward": answers}
    columns |= {"pay": rng.integers(0, 9_000 * (1 + job)) / 100, "packs": age % 9, "due": age / 4}
    return pa.table(columns | {"payer": np.arange(rows) // 4})


def write_inputs(folder: Path) -> None:
    """The private tables are headers alone."""
    pyarrow.csv.write_csv(_public_table(), folder / "public.csv")
    for name, text in _TEXTS.items():
        (folder / name).write_text(text)
    pyarrow.parquet.write_table(_TYPED.empty_table(), folder / "typed.parquet")


def _histogram(table: pa.Table, epsilon: float, delta: float, seed: int | None, bins: str) -> Any:
    """At this sensitivity a call costs its whole `epsilon`."""
    choices: dict[str, Any] = {"domain": range(100, 130), "delta": delta, "observed_bins": True}
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    codes, weights = privacyhistos.create_private_histo(
        frame, "trip", 1, 3, 3, epsilon, seed=seed, **{bins: choices[bins]}
    )
    return pd.DataFrame({"code": codes, "weight": weights})


def _query(table: pa.Table, epsilon: float, seed: int | None, step: float) -> Any:
    noisy = privacyhistos.laplaceMechanism(step * len(table), step, epsilon, seed=seed)
    return pd.DataFrame({"answer": [noisy]})


def _histogram_job(bins: str) -> Job:
    delta = 1e-9 * (bins == "delta")
    settings: dict[str, Any] = {"epsilon": 1.0, "delta": delta, "bins": bins, "schema": _CODES}
    job = Job.of_call(_histogram, _CODED, person_id="taxi_i", **settings)
    return replace(job, guarantee="none") if bins == "observed_bins" else job


def _query_job(step: float) -> Job:
    return Job.of_call(_query, _CODED, epsilon=1.0, delta=0.0, step=step)


@dataclass(frozen=True)
class Case:
    """`files`, `trials` and `leaks` are what a quick audit spends on it."""

    job: str | Callable[[], Job]
    """A command line, or what makes a job that has no command."""
    files: bool = False
    trials: int = 0
    leaks: tuple[str, ...] = ()
    protects: bool = True
    quick: bool = True


_FEW = "people.csv --columns age,job,member"
_RULED = "synthesize bills.csv --epsilon 16 --mechanism mst --schema types.yaml"
_SLOPED = "synthesize wide.csv --epsilon 8 --mechanism mst --schema amounts.yaml --columns x0,x1,x2"
_SAFE = "--mode safe --epsilon 1 --quasi-identifiers"
CASES = {
    "synthesize: aim, with a target": Case(
        f"synthesize {_FEW} --epsilon 8 --target member",
        leaks=("a selection that is too greedy",),
    ),
    "synthesize: mst": Case(
        "synthesize people.csv --columns 1-4 --epsilon 8 --mechanism mst", files=True
    ),
    "synthesize: swift, with rules": Case(
        f"synthesize {_FEW},pay --epsilon 8 --mechanism swift --schema rules.yaml"
    ),
    "synthesize: rules that are found": Case(f"{_RULED} --exclude payer"),
    "synthesize: people, and rules that are found": Case(f"{_RULED} --person-id payer"),
    "synthesize: tails and slopes": Case(_SLOPED),
    "synthesize: people's tails and slopes": Case(f"{_SLOPED} --person-id x3"),
    "synthesize: independent": Case(
        "synthesize people.csv --columns age,job --epsilon 4 --mechanism independent",
        leaks=(
            *(
                "exact counts in place of noisy ones",
                "bounds from the data",
                "categories from the data",
            ),
            *("an exact figure in a warning", "an exact count kept on the model"),
            *("an exact count in the message of a stop", "a stop that understates its cost"),
            *("many counts priced as one", "half the Gaussian noise"),
            *("a threshold that is not applied", "a threshold too low for its δ"),
            *("one noise stream used twice", "the same key in every run"),
            *("a mechanism that the audit does not know", "a step left out of the ledger"),
            "a conversion to ε that is too generous",
        ),
    ),
    "synthesize: all declared": Case(
        f"synthesize {_FEW} --epsilon 1 --mechanism mst --schema people.yaml"
    ),
    "synthesize: weights": Case(
        f"synthesize {_FEW},pay --epsilon 8 --mechanism mst --weight pay --max-weight 50",
        leaks=("a person, or a weight, priced as one row",),
    ),
    "synthesize: people": Case(
        "synthesize visits.csv --epsilon 8 --mechanism mst --person-id patient --exclude day",
        files=True,
        leaks=("a person counted for each of their rows", "a cap that is not applied"),
    ),
    "synthesize: people, clipped": Case(
        "synthesize visits.csv --epsilon 8 --mechanism mst --person-id patient "
        "--columns cost,clinic --max-rows-per-person 8 --no-find-rules"
    ),
    "synthesize: histories": Case(
        "synthesize stays.csv --epsilon 16 --mechanism mst --schema stays.yaml "
        "--person-id payer --order-by due --no-find-rules"
    ),
    "synthesize: people, aim and rules": Case(
        "synthesize people.csv --epsilon 8 --person-id seen --max-rows-per-person 3 "
        "--exclude since,latitude --schema rules.yaml",
        quick=False,
    ),
    "synthesize: public data": Case(
        f"synthesize {_FEW},pay --epsilon 8 --public-data public.csv",
        leaks=("noise from the key of public rows",),
    ),
    "synthesize: public histories": Case(
        "synthesize stays.csv --epsilon 16 --mechanism mst --schema stays.yaml --person-id payer "
        "--order-by due --no-find-rules --public-data public.csv",
        quick=False,
    ),
    "synthesize: a column of ids": Case(
        "synthesize records.csv --epsilon 8 --mechanism independent --exclude patient_id"
    ),
    "synthesize: Parquet": Case("synthesize typed.parquet --epsilon 8 --mechanism swift"),
    "synthesize-tables": Case(
        "synthesize-tables homes.yaml --epsilon 16 --mechanism mst --header-rows 1",
        leaks=("a unit read by all its parents",),
    ),
    "synthesize-tables: a history": Case(
        "synthesize-tables repairs.yaml --epsilon 16 --no-find-rules --header-rows 1", quick=False
    ),
    "synthesize-tables: public data": Case(
        "synthesize-tables homes.yaml --epsilon 16 --mechanism mst --header-rows 1 "
        "--public-data earlier.yaml",
        quick=False,
    ),
    "schema": Case(f"schema {_FEW} --epsilon 8"),
    "schema: people": Case("schema visits.csv --epsilon 8 --person-id patient", quick=False),
    "histograms: rows, pure": Case(
        "histograms people.csv --config rows.yaml --epsilon 2",
        leaks=("only the observed bins", "half the Laplace noise"),
    ),
    "histograms: rows, thresholded": Case(
        "histograms people.csv --config open.yaml --epsilon 8", quick=False
    ),
    "histograms: people, pure": Case(
        "histograms visits.csv --config bills.yaml --schema visits.yaml --epsilon 4", quick=False
    ),
    "histograms: people, thresholded": Case(
        "histograms visits.csv --config persons.yaml --epsilon 4,8", files=True
    ),
    "cluster: auto": Case(f"cluster {_FEW} --k auto --epsilon 8 --elbow elbow.csv", files=True),
    "cluster: coreset, by a tree": Case(
        "cluster wide.csv --k 3 --epsilon 8 --method coreset --schema wide.yaml"
    ),
    "cluster: kccm, people": Case(
        "cluster visits.csv --columns cost,clinic --k 2 --epsilon 4 --method kccm "
        "--schema visits.yaml --person-id patient"
    ),
    "perturb: record": Case(
        "perturb people.csv --columns 1-4 --label job --epsilon 30 --favor important "
        "--learning-share 0.6",
        files=True,
        leaks=("a replaced row priced as an added one", "one draw for all the cells of a row"),
    ),
    "perturb: local": Case(
        f"perturb {_FEW} --label member --epsilon 1 --schema people.yaml --learning-share 0",
        trials=60,
        leaks=("cells that are not randomised",),
    ),
    "perturb: source": Case(
        f"perturb {_FEW} --label member --epsilon 1 --calibration source", protects=False
    ),
    "anonymize: safe": Case(
        f"anonymize people.csv {_SAFE} age --sensitive job --schema people.yaml",
        leaks=("no sampling", "small cells published", "an exact count in a Beam metric"),
    ),
    "anonymize: safe, people in windows": Case(
        f"anonymize visits.csv {_SAFE} cost --sensitive clinic --schema visits.yaml --person-id "
        "patient --window 1d --time-column day --start 2024-01-01 --max-windows 2",
        files=True,
        leaks=("a person counted for each of their rows",),
    ),
    "anonymize: classic": Case(
        "anonymize visits.csv --quasi-identifiers cost,dose --sensitive clinic --person-id patient "
        "--mode classic --k 5 --l 2 --max-delay 50",
        files=True,
        leaks=("rows counted as people", "groups under k"),
    ),
    "privacyhistos: a domain": Case(functools.partial(_histogram_job, "domain"), trials=60),
    "privacyhistos: a threshold": Case(functools.partial(_histogram_job, "delta")),
    "privacyhistos: observed bins": Case(
        functools.partial(_histogram_job, "observed_bins"), protects=False
    ),
    "privacyhistos: a count": Case(functools.partial(_query_job, 1), trials=100),
    "privacyhistos: a sum": Case(functools.partial(_query_job, 0.75)),
}

Parser = Callable[[Sequence[str]], Job]


def job_of(case: Case, parse: Parser, folder: Path) -> Job:
    """`folder` holds what `write_inputs` wrote."""
    if not isinstance(case.job, str):
        return case.job()
    words = [str(folder / w) if (folder / w).is_file() else w for w in shlex.split(case.job)]
    return parse(words)


def audit_case(
    case: Case, parse: Parser, folder: Path, effort: Effort, seed: int
) -> Iterator[Result]:
    """Of a job that protects nobody, it is right to find just that."""
    if not effort.thorough:
        effort = Effort(False, case.trials, case.files, case.leaks)
    for result in Audit(job_of(case, parse, folder), effort, seed).results():
        wrong = (f for f in result.findings if case.protects or f.fault != Fault.UNPROTECTED)
        yield result._replace(findings=tuple(wrong))

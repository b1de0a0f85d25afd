"""Who a guarantee protects, and the bound that is to be put on each of them."""

import math
import numbers
from dataclasses import dataclass, replace

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header, assumed_mark
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.weighting import Weighting
from dpbeam.errors import UserError

MAX_CAP = 65_536


def check_cap(person_id: str | None, cap: int | None) -> None:
    if cap is None:
        return
    if person_id is None:
        raise UserError(
            "--max-rows-per-person needs to know who a person is. "
            "Name that column with --person-id."
        )
    if not (isinstance(cap, numbers.Integral) and 1 <= cap <= MAX_CAP):
        raise UserError(
            f"--max-rows-per-person must be a whole number from 1 to {MAX_CAP:,}, not {cap!r}. "
            "Leave it out to have it chosen privately."
        )


def _weighting(table: Header, schema: Schema, name: str, cap: float | None) -> Weighting:
    name = table.resolve(name, "--weight")
    (field,), spec = table.select([name]).fields, schema.spec(name)
    cap = spec.max if cap is None else cap
    if not (isinstance(cap, numbers.Real) and 0 < float(cap) < math.inf):
        raise UserError(
            "--weight needs a public cap above 0: give --max-weight, or a max in the schema. Noise "
            "grows with it, so choose a few times a typical weight."
        )
    if storage.kind_of(field.stored) not in (None, "integer", "float"):
        raise UserError(f"{name!r} is stored as {field.stored}, so holds no weights. Name another.")
    mark = spec.decimal_mark or assumed_mark(table.separator)
    return Weighting(field, float(cap), mark if storage.is_text(field.stored) else ".")


@dataclass(frozen=True, kw_only=True)
class PrivacyUnit:
    """What neighbouring tables differ by: one row, or all the rows with one value of `person`."""

    person: Field | None = None
    missing: tuple[str, ...] = ()
    """Ids that are nobody's. Their rows are dropped, like those with a blank one."""
    max_rows: int | None = None
    """The cap on a person's rows, if the user gave one."""
    weighting: Weighting | None = None
    order: Field | None = None
    """If a person's rows are a history, the column of its times."""
    order_format: str | None = None

    @classmethod
    def of(
        cls,
        table: Header,
        schema: Schema,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        weight: str | None = None,
        max_weight: float | None = None,
        order_by: str | None = None,
    ) -> "PrivacyUnit":
        check_cap(person_id, max_rows_per_person)
        if order_by is not None and person_id is None:
            raise UserError(
                "--order-by puts each person's rows in order, so it needs to know who a person is. "
                "Name that column with --person-id."
            )
        if weight is None and max_weight is not None:
            raise UserError("--max-weight caps a column of weights. Name it with --weight.")
        if weight is not None:
            if person_id is not None:
                raise UserError("--weight is for one row a person. Leave out it, or --person-id.")
            return cls(weighting=_weighting(table, schema, weight, max_weight))
        if person_id is None:
            return cls()
        (person,) = table.select([table.resolve(person_id, "--person-id")]).fields
        cap = max_rows_per_person and int(max_rows_per_person)
        unit = cls(person=person, missing=schema.spec(person.name).missing, max_rows=cap)
        if order_by is None:
            return unit
        (order,) = table.select([table.resolve(order_by, "--order-by")]).fields
        if order == person:
            raise UserError(
                f"{order.name!r} is the person's id. Order by a time, date, wave or position."
            )
        return replace(unit, order=order, order_format=schema.spec(order.name).format)

    @property
    def person_id(self) -> str | None:
        return self.person.name if self.person else None

    def columns(self, header: Header) -> list[Field]:
        """What a person's rows take with them: the columns of `header`, and their id."""
        return list(dict.fromkeys([*header.fields, *filter(None, [self.person])]))

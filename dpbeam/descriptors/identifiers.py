"""Signs that a column may identify people: in its name, or in the form of its cells.

If such a column repeats, a person has several rows, and a guarantee for one row protects nobody.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.schema import Schema


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PEOPLE = _any_of(
    "person people individual patient pat pt subject subj participant respondent resp customer "
    "cust client user usr member employee emp staff worker student pupil learner teacher driver "
    "passenger rider guest resident citizen voter donor subscriber beneficiary bene claimant "
    "applicant candidate borrower tenant owner holder cardholder policyholder insured taxpayer "
    "inmate offender defendant victim player author contact buyer sender recipient caller visitor "
    "doctor physician nurse child mother father parent spouse household hh family "
    "kunden? patienten mitarbeiter cliente paciente paziente usuario utilisateur"
)
_REGISTERS = _any_of(
    "account acct card loyalty policy membership insurance passport licen[cs]e permit badge "
    "registration register registry matriculation roll payroll personnel record chart case file "
    "claim tax security national personal identity identification nhs ni chi health medicare "
    "medicaid hospital pension benefit plate serial sim device phone telephone mobile cell "
    "versicherungs steuer konto personen matrikel telefon"
)
_THINGS = _any_of(
    "company firm business employer organi[sz]ation org vendor supplier manufacturer brand bank "
    "airline carrier airport flight route line station stop store shop branch office site plant "
    "warehouse facility hospital clinic ward school university department dept division team "
    "agency country state province region county city town district area zone tract location "
    "place origin dest destination zip postal postcode product item article sku model part drug "
    "medication diagnosis dx icd procedure disease condition concept test lab assessment course "
    "module question survey form campaign channel category class type kind group "
    "level status plan tier ratecode currency language gender sex race ethnicity education "
    "occupation industry job role genre movie film book song page species stratum wave batch "
    "year month week day date time"
)
_ID = _any_of("id ids identifier identifiant uid uuid guid")
_NUMBER = _any_of("number numbers num no nr nbr nummer numero code key ref reference hash token")
_OWN_NAMES = _any_of(
    "name names surname forename nickname username login handle fname lname initials "
    "vorname nachname familienname nom prenom nombre apellidos? nome cognome sobrenome naam "
    "achternaam voornaam namn navn nazwisko imie имя фамилия фио 姓名 氏名 名前"
)
_WHOSE_NAME = _any_of("first last full middle given family maiden legal display screen real sur")
_ALWAYS = _any_of(
    "ssn sin nino nin tin itin mrn npi iban imei imsi msisdn vin upn dni nie nif cpf curp rut bsn "
    "nir insee pesel aadhaa?r nric personnummer cpr hetu fodselsnummer snils passport "
    "pid uid hhid usubjid subjid eid pseudonym email mail phone telephone telefone? telefono tel "
    "address addr adresse anschrift direccion indirizzo endereco street strasse ip cookie plate "
    "адрес телефон паспорт снилс инн 住所 地址 电话 身份证号?"
)
_DETAIL = _any_of(r"\d+ line hash hashed masked enc encrypted raw clean anon new old fk pk i")

_OF_PEOPLE = re.compile(
    rf"(?:^| )(?:(?:{_PEOPLE}|{_REGISTERS}|house) ?(?:{_ID}|{_NUMBER})"
    rf"|(?:{_PEOPLE}|{_WHOSE_NAME}) ?{_OWN_NAMES})$"
    rf"|^(?:{_ID}|{_OWN_NAMES}|numero|codigo|code) (?:of |de |du |del )?{_PEOPLE}$"
    rf"|^{_OWN_NAMES}(?: {_WHOSE_NAME}| complet[oa]?)?$|^codice fiscale$"
)
_OF_THINGS = re.compile(rf"(?:^| ){_THINGS}s?(?: |$)")
_OF_ANYONE = re.compile(rf"(?:^| )(?:{_ID}|{_ALWAYS}(?: {_NUMBER})?)$|^{_ID} ")
_A_PERSON = re.compile(rf"^(?:{_PEOPLE}|account|who)$")

_GIVEN_NAMES = _any_of(
    "james john robert michael william david richard joseph thomas charles christopher daniel "
    "matthew anthony mark steven paul andrew joshua kevin brian george edward jason ryan jacob "
    "eric peter henry oliver jack harry noah liam ben bob tom sam alex max mary patricia jennifer "
    "linda elizabeth barbara susan jessica sarah karen lisa nancy margaret sandra emily michelle "
    "amanda laura amy anna ann anne emma olivia sophia sophie alice jane julia grace hannah helen "
    "eve eva maria marie ana jose juan luis carlos jean pierre hans jan ivan olga ali ahmed omar "
    "mohammed muhammad fatima wei li yuki priya raj"
)
_STREETS = _any_of("street st road rd avenue ave lane ln drive dr way blvd boulevard court ct")
_FORMS = "(?i)^" + _any_of(
    rf"""
    [^@\s]+@[^@\s]+\.[a-z]+
    [0a-f]{{8}}(-[0a-f]{{4}}){{3}}-[0a-f]{{12}}
    [0a-f]{{15,}}[a-f][0a-f]*
    [a-z]{{1,8}}[-_#]?0{{6,}}[a-z]?
    [a-z]{{2}}00\s?([0a-z]{{4}}\s?){{3,}}[0a-z]*
    000[-\s]0{{2,3}}[-\s]0000
    (\+0|\(0+\))[-0\s()]{{7,}}
    0000([-\s]0000){{2,3}}
    0{{1,3}}(\.0{{1,3}}){{2}}\.0{{1,2}}
    0+[a-z]?,?\s[\pL\s.'-]+\s{_STREETS}\b.*
    {_GIVEN_NAMES}(\s\pL[\pL'.-]*){{1,3}}
    \pL[\pL'-]+,\s{_GIVEN_NAMES}\b.*
    """
) + "$"  # fmt: skip
"""On masks, in which every digit is 0: an e-mail address, a UUID, a hash, a serial number, an IBAN,
a social security, phone or card number, an IP address, a street address, a full name."""
_NOBODY = sorted(MISSING_MARKERS | {"0", "-1", "unknown", "anonymous", "redacted"})

MANY_ROWS, FEW_VALUES = 24, 10
"""Where the name leaves doubt, a value counts for at most MANY_ROWS repeats, and FEW_VALUES such
values are no sign: `student` may hold yes and no."""


def _words(name: str) -> str:
    """`PatientID_2` gives `patient id`."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z]{2}|[0-9])", " ", plain)
    words = re.sub(r"[\W_]+", " ", spaced.replace("#", " number ").casefold()).strip()
    return words if _OF_PEOPLE.search(words) else re.sub(rf"( {_DETAIL})+$", "", words)


def may_identify(name: str) -> bool:
    """Whether a column is named like a person's id, name, address or number in a register."""
    words = _words(name)
    return bool(
        _OF_PEOPLE.search(words) or (_OF_ANYONE.search(words) and not _OF_THINGS.search(words))
    )


def is_named_as_key(name: str) -> bool:
    """Whether its unique numbers would be ids, of people or of anything else."""
    words = _words(name)
    is_key = re.search(rf"(?:^| )(?:{_NUMBER}|{_ID})$|^{_ID} |^(?:row|idx|index)$", words)
    return bool(is_key or may_identify(name) or _A_PERSON.search(words))


def _have_form(cells: Cells) -> np.ndarray:
    masked = cells._masked
    return np.isin(masked.mask_of, [place for place, _ in masked.matching(_FORMS)])


class Suspect(NamedTuple):
    """A column that may identify people, and that the schema does not answer for."""

    field: Field
    named: bool
    """Whether its name, or its type `id`, says so. If not, only many repeated values do."""
    by_form: bool
    """Whether only the cells that have an identifier's form count."""
    missing: tuple[str, ...]

    def identifying(self, cells: Cells) -> np.ndarray:
        """Which of these cells may stand for somebody."""
        somebody = _have_form(cells) if self.by_form else ~cells.blank
        if _words(self.field.name) in ("name", "names") and somebody.any():
            # Anything has a name, and a person's has no digit.
            has_digit = pc.match_substring_regex(cells.texts, "[0-9]").fill_null(False)
            somebody &= ~has_digit.to_numpy(zero_copy_only=False) | _have_form(cells)
        if somebody.any():
            somebody &= place_in(pc.utf8_lower(cells.texts), _NOBODY) < 0
            somebody &= place_in(cells.texts, self.missing) < 0
        return somebody


def suspects(table: Header, schema: Schema) -> list[Suspect]:
    """Among all of a table's columns: leaving one out gives nobody fewer rows."""
    found = []
    for field in table.fields:
        spec, words = schema.spec(field.name), _words(field.name)
        readable = field.stored is None or storage.is_supported(field.stored)
        # A codebook tells how a column is stored, and has not been asked whom it stands for.
        described = schema.lenient and spec.values is None and may_identify(field.name)
        if not readable or not (spec.type in (None, "id", "drop") or described):
            continue
        if storage.kind_of(field.stored) in ("boolean", "date", "datetime", "time"):
            continue
        is_thing = bool(_OF_THINGS.search(words))
        named = may_identify(field.name) or (spec.type == "id" and not is_thing)
        by_form = not (named or _A_PERSON.search(words))
        if not by_form or (storage.is_text(field.stored) and not is_thing):
            found.append(Suspect(field, named, by_form, spec.missing))
    return found


def repeats_message(name: str, *, takes_person_id: bool = True) -> str:
    """The cause and both remedies. It tells nothing of the table but that `name` repeats."""
    whole = (
        f"pass --person-id {name!r}, to protect all of a person's rows together"
        if takes_person_id
        else f"keep one row of each, or use `synthesize --person-id {name!r}`"
    )
    return (
        f"Column {name!r} may identify people, and its values repeat. Each row is protected on its "
        f"own, so someone with many rows is not, even if the column is left out. If it tells whose "
        f"row it is, {whole}. If it does not, declare its type in a schema, as in "
        f"`columns: {{{name}: {{type: category}}}}`."
    )

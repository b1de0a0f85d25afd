import pyarrow as pa
import pytest

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import may_identify, suspects
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.schema import Schema

OF_PEOPLE = """
id|ID|patient_id|PatientID|patientid|id_student|pid|USUBJID|taxi_id|taxi_id_i|order_id|houseid|name
Full Name|last_name|LastName|surname|customer_name|username|Nachname|prénom|email|E-Mail|email_hash
address|home_address|address_line_1|street|phone|Phone Number|mobile_no|ssn|NHS number|mrn|Patient #
passport_no|account_number|card_no|licence_plate|hospital_number|Kundennummer|national_id|ip_address
hospital_patient_id|employee_code|member_ref|tax_id|device_id|medical_record_number
"""
OF_THINGS = """
company|company_id|company_name|airport|origin_airport_id|airport_name|diagnosis_code|icd10_code|age
product_id|product_name|PULocationID|VendorID|RatecodeID|id_assessment|store_address|city_name|paid
valid|covid|medicaid|hybrid|zip_code|number_of_children|education_num|flight_number|tailnum|student
payment_type_id|drug_name|patient_age|customer_segment|has_email_opt_in|household_size|nr.employed
"""


def listed(names):
    return names.strip().replace("\n", "|").split("|")


@pytest.mark.parametrize("name", listed(OF_PEOPLE))
def test_a_name_that_may_identify_people(name):
    assert may_identify(name)


@pytest.mark.parametrize("name", listed(OF_THINGS))
def test_a_name_that_is_no_such_sign(name):
    assert not may_identify(name)


def test_cells_are_told_by_their_form():
    people = [
        "ann@example.org",
        "123e4567-e89b-12d3-a456-426614174000",
        "9f86d081884c7d659a2feaa0c55ad015",
        "P1234567",
        "DE89 3704 0044 0532 0130 00",
        "078-05-1120",
        "+44 20 7946 0000",
        "(555) 010-0199",
        "192.0.2.44",
        "12 Acacia Avenue, Leeds",
        "Jane Example",
        "Example, John",
    ]
    others = ["E11.9", "JFK", "N14228", "Acme Ltd", "New York", "2024-01-31", "1.234.567", None]
    others += ["17031839100", "3.14159265358979", "1.234.567.890", "Never-married", "10:15:00"]
    (suspect,) = suspects(Header.of(["x"]), Schema())
    found = suspect.identifying(Cells(pa.array(people + others)))
    assert found.tolist() == [True] * len(people) + [False] * len(others)


def test_only_a_declared_type_answers_for_a_column():
    header = Header.of(pa.schema({name: pa.int64() for name in ("a_id", "b_id", "c_id", "d", "e")}))
    declared = {"a_id": "category", "b_id": "drop", "d": "id"}
    found = suspects(header, Schema.from_dict({"columns": declared}))
    assert [suspect.field.name for suspect in found] == ["b_id", "c_id", "d"]

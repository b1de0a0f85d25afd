import os
import uuid

import pytest
import sqlalchemy as sa

from tests import postgres


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        reason = "PostgreSQL is not installed; run: apt-get install postgresql"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    with postgres.server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """Of a new, empty database."""
    name = f"db{uuid.uuid4().hex}"
    engine = sa.create_engine(postgres_server + "postgres", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return postgres_server + name


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/data.db"
    return request.getfixturevalue("postgres_url")

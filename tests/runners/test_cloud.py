"""S3 against a local server, and all of Dataflow that can be checked without it."""

import json
import sys
import zipfile
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.made_up import people
from tests.runners import fetch, services

SEEDED = ["--epsilon", 1, "--mechanism", "mst", "--seed", 5]


@pytest.fixture(scope="module")
def s3(offline, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with services.server(
        lambda port: [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], folder
    ) as address:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{address}", **keys)
        client.create_bucket(Bucket="bucket")
        client.upload_file(table, "bucket", "in/people.csv")
        pq.write_table(people(300_000), folder / "t.parquet", row_group_size=100_000)
        client.upload_file(folder / "t.parquet", "bucket", "typed/people.parquet")
        client.options = [
            *("--s3_endpoint_url", f"http://{address}", "--s3_region_name", "us-east-1"),
            *("--s3_access_key_id", "test", "--s3_secret_access_key", "test"),
        ]
        client.env = {name.upper(): value for name, value in keys.items()}
        client.env["AWS_ENDPOINT_URL"] = f"http://{address}"
        client.log, client.parquet = next(folder.glob("*.log")), folder / "t.parquet"
        yield client


def objects(s3, prefix):
    keys = [
        item["Key"]
        for item in s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    ]
    return {
        key.removeprefix(prefix): s3.get_object(Bucket="bucket", Key=key)["Body"].read()
        for key in keys
    }


@pytest.mark.parametrize("engine", ["local", "flink"])
def test_csv_from_and_to_s3(s3, table, installed_command, tmp_path, engine, request):
    installed_command("synthesize", table, "-o", "out.csv", *SEEDED)
    with services.worker_pool(tmp_path, s3.env) as workers:
        runner = [] if engine == "local" else [*request.getfixturevalue(engine), *workers]
        installed_command(
            "synthesize",
            "s3://bucket/in/*.csv",
            "-o",
            f"s3://bucket/{engine}/out.csv",
            *SEEDED,
            *s3.options,
            *runner,
        )
    assert objects(s3, f"{engine}/") == {
        path.name: path.read_bytes() for path in tmp_path.glob("out*")
    }
    reads = [
        line for line in s3.log.read_text().splitlines() if "GET /bucket/in/people.csv" in line
    ]
    assert len(reads) > 6
    assert all('" 206 ' in line for line in reads)


def test_parquet_folders_on_s3(s3, installed_command, tmp_path):
    installed_command("synthesize", s3.parquet, "-o", "out.parquet", *SEEDED)
    installed_command(
        "synthesize", "s3://bucket/typed/", "-o", "s3://bucket/shards/out/", *SEEDED, *s3.options
    )
    found = objects(s3, "shards/")
    parts = [f"out/part-0000{n}-of-00002.parquet" for n in range(2)]
    assert list(found) == ["out/_SUCCESS", "out/_privacy.json", *parts]
    rows = pa.concat_tables(pq.read_table(pa.BufferReader(found[part])) for part in parts)
    assert rows == pq.read_table(tmp_path / "out.parquet")
    installed_command("evaluate", "s3://bucket/typed/", "s3://bucket/shards/out/", *s3.options)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("s3://bucket/absent.csv", "out.csv", "There is no file at s3://bucket/absent.csv"),
        ("s3://bucket/in/people.csv", "s3://absent/out.csv", "Cannot write s3://absent/out.csv"),
        ("s3://bucket/in/", "s3://bucket/in/people.csv", "would overwrite the input"),
    ],
)
def test_mistakes_on_s3(s3, installed_command, source, output, message):
    assert message in installed_command(
        "synthesize", source, "-o", output, *SEEDED, *s3.options, expect=2
    )


DATAFLOW = [
    *(
        "--runner",
        "DataflowRunner",
        "--project",
        "my-project",
        "--region",
        "us-central1",
        "--no_auth",
    ),
    *("--temp_location", "gs://bucket/tmp", "--template_location", "gs://bucket/template"),
]


@pytest.mark.parametrize("setup_file", [False, True])
def test_a_dataflow_job_stages_the_package_and_neither_key_nor_data(s3, tmp_path, setup_file):
    job = [
        "synthesize",
        "s3://bucket/in/people.csv",
        "-o",
        "s3://bucket/flow/out.csv",
        "--epsilon",
        1,
    ]
    shipping = ["--setup_file", fetch.CHECKOUT / "setup.py"] if setup_file else []
    stager = Path(__file__).with_name("stage_dataflow.py")
    fetch.run(
        fetch.WORKER_PYTHON,
        stager,
        *job,
        *DATAFLOW,
        *s3.options,
        *shipping,
        cwd=tmp_path,
        timeout=200,
    )

    options = json.loads((tmp_path / "template").read_bytes())["environment"]["sdkPipelineOptions"][
        "options"
    ]
    assert not options["save_main_session"]
    assert options["number_of_worker_harness_threads"] == 2
    assert "disable_always_on_exception_sampling" in options["experiments"]
    steps = (tmp_path / "steps").read_bytes()
    assert b"member" in steps  # a column's name, so the steps were unpacked
    assert b"nurse" not in steps + (tmp_path / "pipeline.pb").read_bytes()
    assert objects(s3, "flow/") == {}
    if setup_file:
        assert (tmp_path / "workflow.tar.gz").exists()
        return
    wheel = next(tmp_path.glob("dpbeam-*.whl"))
    code = [
        {n for n in zipfile.ZipFile(w).namelist() if n.endswith(".py")}
        for w in (wheel, fetch.wheel())
    ]
    assert code[0] == code[1]
    fetch.pip_install(
        fetch.WORKER_PYTHON, "--no-deps", "--no-index", "--target", tmp_path / "worker", wheel
    )
    assert (tmp_path / "worker/dpbeam/transforms/sampling.py").exists()


def test_dataflow_refuses_a_local_path(offline, installed_command, table):
    errors = installed_command(
        "synthesize", table, "-o", "out.csv", "--epsilon", 1, *DATAFLOW, expect=2
    )
    assert "Use a gs:// path" in errors

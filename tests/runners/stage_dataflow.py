"""Runs the command with Dataflow's uploads turned into local files, and with no key to be had.

It also writes `steps`: every pickled step of the graph, unpacked so that it can be searched.
"""

import faulthandler
import io
import pickle
import sys
from pathlib import Path
from unittest import mock

from apache_beam.internal import pickler
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient

from dpbeam.cli.app import run
from dpbeam.privacy.randomness import Key


def keep(client, folder, name, stream, *arguments, **options):
    Path(name).write_bytes(stream.read())


def keep_file(client, folder, name, source, *arguments, **options):
    keep(
        client,
        folder,
        name,
        source if isinstance(source, io.IOBase) else io.BytesIO(Path(source).read_bytes()),
    )


faulthandler.dump_traceback_later(60, exit=True)  # a call to the cloud would retry for minutes
with (
    mock.patch("apache_beam.internal.gcp.auth.get_service_credentials", return_value=None),
    mock.patch.object(DataflowApplicationClient, "stage_file", keep),
    mock.patch.object(DataflowApplicationClient, "stage_file_with_retry", keep_file),
    mock.patch.object(GoogleCloudOptions, "_warn_if_soft_delete_policy_enabled"),
    mock.patch.object(
        Key, "__init__", side_effect=AssertionError("a key was made in the launcher")
    ),
):
    code = run(sys.argv[1:])

if not code:
    graph = beam_runner_api_pb2.Pipeline.FromString(Path("pipeline.pb").read_bytes())
    with open("steps", "wb") as steps:
        for transform in graph.components.transforms.values():
            if transform.spec.urn == "beam:transform:pardo:v1":
                function = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload).do_fn
                if function.payload:
                    steps.write(
                        cloudpickle.dumps(pickler.loads(function.payload), pickle.HIGHEST_PROTOCOL)
                    )
sys.exit(code)

"""Finds mistyped options, which Beam would pass over in silence."""

from collections.abc import Sequence
from typing import Any, NoReturn

from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_job_api_pb2

from dpbeam.errors import UserError, did_you_mean

_SERVER_SECONDS = 60


class _Parser(pipeline_options._BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See Beam's pipeline options.")


class UnknownOptions:
    """The arguments that neither dpbeam nor Beam's Python SDK knows."""

    def __init__(self, arguments: Sequence[str], own_options: Sequence[str]) -> None:
        parser = _Parser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
        for options in pipeline_options.PipelineOptions.__subclasses__():
            options._add_argparse_args(parser)
        unknown = parser.parse_known_args(arguments)[1]
        if unknown and not unknown[0].startswith("-"):
            raise UserError(
                f"Unexpected argument {unknown[0]!r}. If INPUT is a glob, put it in quotes."
            )
        self._names = [a.split("=")[0] for a in unknown if a.startswith("--") or a is unknown[0]]
        self._own, self._beams = own_options, list(parser._option_string_actions)

    def refuse(self, servers: Sequence[str] = ()) -> None:
        for name in self._names:
            if name not in servers:
                hint = did_you_mean(name, [*self._own, *self._beams, *servers])
                raise UserError(f"There is no option {name}.{hint or ' See --help.'}")

    def ask_job_server(self, runner: Any) -> None:
        """A job server has options of its own. Check against them when `runner` reaches it."""
        connect = runner.create_job_service_handle

        def check_and_connect(service: Any, options: pipeline_options.PipelineOptions) -> Any:
            handle = connect(service, options)
            # With an uber jar there is no server to ask.
            if not options.view_as(pipeline_options.FlinkRunnerOptions).flink_submit_uber_jar:
                request = beam_job_api_pb2.DescribePipelineOptionsRequest()
                described = service.DescribePipelineOptions(request, timeout=_SERVER_SECONDS)
                self.refuse([f"--{option.name}" for option in described.options])
            return handle

        if self._names:
            runner.create_job_service_handle = check_and_connect

# A worker image for Dataflow or Flink. Match both versions to the environment that launches the job.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.78.0
FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION}
ARG BEAM_VERSION

COPY pyproject.toml setup.py README.md /tmp/dpbeam/
COPY dpbeam /tmp/dpbeam/dpbeam
RUN pip install --no-cache-dir /tmp/dpbeam "apache-beam[aws,gcp]==${BEAM_VERSION}" \
    && rm -rf /tmp/dpbeam

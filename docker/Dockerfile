# One image for every service but PostgreSQL. Build it from the repository's root:
#   docker build --file docker/Dockerfile --tag fewshift .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
RUN python -m venv /opt/fewshift
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY src src
COPY flows flows
# As constraints, the lock fixes every version without bringing in the development tools.
RUN /opt/fewshift/bin/pip install --no-cache-dir --constraint requirements.lock ".[dask,postgres,s3]"

FROM ${PYTHON_IMAGE}
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home fewshift \
    && install --directory --owner fewshift --group fewshift /workspace /var/lib/mlflow /var/lib/prefect
COPY --from=build /opt/fewshift /opt/fewshift
ENV PATH=/opt/fewshift/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    FEWSHIFT_WORKSPACE=/workspace
USER 10001
WORKDIR /workspace
# Into the home folder, where Numba keeps its cache when the install is read-only.
RUN python -m fewshift_flows.warm_up
CMD ["fewshift", "--help"]

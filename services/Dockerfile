# Every image: `coordinator`, and `worker` once for each WORKLOAD. The context is the repository.
ARG PYTHON_IMAGE=python:3.12-slim

# The slow layers copy only their own pins, so that no other change rebuilds them.
FROM ${PYTHON_IMAGE} AS pins
COPY constraints.txt /
RUN grep '^uv==' /constraints.txt > /uv.txt \
    && grep -E '^(torch|triton|cuda-|nvidia-)' /constraints.txt | grep -v '^nvidia-ml-py' > /torch.txt

FROM ${PYTHON_IMAGE} AS python
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY --from=pins /uv.txt /opt/
RUN python -m venv /opt/venv \
    && pip install --no-cache-dir --requirement /opt/uv.txt \
    && useradd --uid 10001 --home-dir /var/lib/trainrate --no-create-home trainrate \
    && install --directory --owner trainrate --group trainrate /var/lib/trainrate
ENV TRAINRATE_STATE=/var/lib/trainrate TRAINRATE_METRICS_LISTEN=0.0.0.0:9400
# Rare and light, because an idle container must not disturb the one that is measuring.
HEALTHCHECK --interval=10m --start-period=3m \
    CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/${TRAINRATE_LISTEN##*:}"]
ENTRYPOINT ["trainrate"]
CMD ["serve"]

# 6 GB that all workloads share. torch.compile needs the compiler.
FROM python AS torch
COPY --from=pins /torch.txt /opt/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && uv pip install --no-deps --requirements /opt/torch.txt

FROM python AS requirements
WORKDIR /source
ENV UV_CONSTRAINT=constraints.txt
COPY pyproject.toml constraints.txt ./
RUN uv pip compile --quiet --no-annotate --no-header pyproject.toml > common.txt

FROM requirements AS project
COPY LICENSE README.md ./
COPY common common
COPY services/trainrate_services services/trainrate_services
RUN uv pip install --no-deps --prefix /project .

FROM requirements AS coordinator-requirements
RUN printf '%s\n' gymnasium safetensors torch torchvision > excludes.txt \
    && uv pip compile --quiet --no-annotate --no-header pyproject.toml --extra kubernetes \
        --excludes excludes.txt > coordinator.txt

FROM python AS coordinator
COPY --from=coordinator-requirements /source/coordinator.txt /opt/
RUN uv pip install --no-deps --requirements /opt/coordinator.txt
COPY --from=project /project /opt/venv
ENV TRAINRATE_SERVICE=coordinator TRAINRATE_LISTEN=0.0.0.0:50050
USER 10001

# Installed apart and then copied, because some engines read all 6 GB for each layer above torch.
FROM requirements AS extra
ARG EXTRA=""
RUN mkdir /extra && { [ -z "$EXTRA" ] || uv pip install --prefix /extra \
    --requirements pyproject.toml --extra "$EXTRA" --excludes common.txt; }

FROM torch AS worker
COPY --from=requirements /source/common.txt /opt/
RUN uv pip install --no-deps --requirements /opt/common.txt
COPY --from=project /project /opt/venv
COPY --from=extra /extra /opt/venv
ARG WORKLOAD
ENV TRAINRATE_SERVICE=$WORKLOAD TRAINRATE_LISTEN=0.0.0.0:50051 TRAINRATE_DATA_ROOT=/data
USER 10001

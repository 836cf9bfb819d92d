# Every image: `coordinator`, and `worker` once for each WORKLOAD. The context is the repository.
ARG PYTHON_IMAGE=python:3.12-slim

FROM ${PYTHON_IMAGE} AS python
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH \
    UV_CONSTRAINT=/opt/constraints.txt UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY constraints.txt /opt/
RUN python -m venv /opt/venv \
    && pip install --no-cache-dir --constraint /opt/constraints.txt uv \
    && useradd --uid 10001 --home-dir /var/lib/trainrate --no-create-home trainrate \
    && install --directory --owner trainrate --group trainrate /var/lib/trainrate
ENV TRAINRATE_STATE=/var/lib/trainrate TRAINRATE_METRICS_LISTEN=0.0.0.0:9400
# Rare and light, because an idle container must not disturb the one that is measuring.
HEALTHCHECK --interval=30s --start-period=60s \
    CMD ["bash", "-c", ": </dev/tcp/127.0.0.1/${TRAINRATE_LISTEN##*:}"]
ENTRYPOINT ["trainrate"]
CMD ["serve"]

# The project itself, copied last so that a change to it rebuilds nothing else.
FROM python AS project
COPY pyproject.toml README.md /source/
COPY common /source/common
COPY services/trainrate_services /source/services/trainrate_services
RUN uv pip install --no-deps --prefix /project /source

FROM python AS coordinator
COPY pyproject.toml /opt/
RUN printf '%s\n' gymnasium safetensors torch torchvision > /opt/excludes.txt \
    && uv pip install --requirements /opt/pyproject.toml --excludes /opt/excludes.txt
COPY --from=project /project /opt/venv
ENV TRAINRATE_SERVICE=coordinator TRAINRATE_LISTEN=0.0.0.0:50050
USER 10001

# 6 GB that all workloads share. torch.compile needs the compiler.
FROM python AS torch
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
RUN uv pip install torch torchvision
COPY pyproject.toml /opt/
RUN uv pip install --requirements /opt/pyproject.toml

FROM torch AS worker
ARG EXTRA=""
RUN [ -z "$EXTRA" ] || uv pip install --requirements /opt/pyproject.toml --extra "$EXTRA"
COPY --from=project /project /opt/venv
ARG WORKLOAD
ENV TRAINRATE_SERVICE=$WORKLOAD TRAINRATE_LISTEN=0.0.0.0:50051 TRAINRATE_DATA_ROOT=/data
USER 10001

# Any Debian-like image with Python 3.11 or later, venv and bash will do as the base.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# Such as "box2d,mujoco".
ARG EXTRAS=""
# Straight into the system's Python: were it a virtual environment, Ray would copy all of it for each job that has
# requirements. Ray starts twice as slowly without bytecode.
ENV UV_SYSTEM_PYTHON=1 UV_BREAK_SYSTEM_PACKAGES=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv \
    && { command -v python || ln -s "$(command -v python3)" /usr/local/bin/python; }

COPY pyproject.toml /src/
RUN /opt/uv/bin/uv pip install --python python3 -r /src/pyproject.toml ${EXTRAS:+--extra "$EXTRAS"}

# Ray's head requests cloud metadata addresses unless this file is in its home.
RUN useradd --create-home --uid 1000 rollcast && install -d -o rollcast /runs \
    && echo '{}' >/home/rollcast/ray_bootstrap_config.yaml
COPY . /src
RUN /opt/uv/bin/uv pip install --python python3 --no-deps /src && install /src/deploy/node.sh /usr/local/bin/rollcast-node

ENV ROLLCAST_RUNS=/runs \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_JOB_STOP_WAIT_TIME_S=300 \
    RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 \
    GRPC_VERBOSITY=ERROR \
    OMP_NUM_THREADS=1
USER 1000
WORKDIR /home/rollcast
CMD ["rollcast-node", "worker"]

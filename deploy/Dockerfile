# From the repository's root:
#   docker build -f deploy/Dockerfile -t gpuward:0.1.0 .
#   docker build -f deploy/Dockerfile -t gpuward:0.1.0-dcgm --target dcgm-exporter .

# The base needs glibc and libstdc++, because the agent loads the vendors' libraries from the host.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libdrm-amdgpu1 libstdc++6 python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev python3-venv
WORKDIR /source
COPY requirements/run.lock ./
RUN python3 -m venv /opt/gpuward \
    && /opt/gpuward/bin/pip install --no-cache-dir --no-deps --require-hashes --requirement run.lock
COPY pyproject.toml setup.py MANIFEST.in README.md ./
COPY ext ext
COPY agent agent
RUN /opt/gpuward/bin/pip install --no-cache-dir --no-deps --no-build-isolation . \
    && /opt/gpuward/bin/pip uninstall --yes cython setuptools pip

FROM python AS installed
COPY --from=build /opt/gpuward /opt/gpuward
RUN ln -s /opt/gpuward/bin/gpuward /usr/local/bin/gpuward && gpuward --version
EXPOSE 9400

# A replacement for dcgm-exporter's image. Like that one, it gets NVML from NVIDIA's runtime.
FROM installed AS dcgm-exporter
COPY agent/gpuward/outputs/dcgm/default-counters.csv /etc/dcgm-exporter/default-counters.csv
COPY agent/gpuward/outputs/dcgm/default-counters.csv /etc/dcgm-exporter/dcp-metrics-included.csv
COPY deploy/image/dcgm-exporter /usr/bin/dcgm-exporter
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
ENTRYPOINT ["/usr/bin/dcgm-exporter"]

FROM installed AS agent
COPY deploy/image/entrypoint /usr/local/bin/entrypoint
# Hygon's libraries have these paths built in.
RUN for path in /etc/vdev /opt/hyhal /usr/local/hyhal; do ln -s "/host$path" "$path"; done
ENV NVIDIA_VISIBLE_DEVICES=void
ENTRYPOINT ["/usr/local/bin/entrypoint"]
CMD ["run"]

# actedge for a Jetson. This image has never been built or run: see docs/jetson.md.
#
#   docker buildx build -f deploy/Dockerfile -t actedge .
#
# The bind mount and Dockerfile.dockerignore need BuildKit, which buildx always uses.

# The base brings CUDA, TensorRT and OpenCV, and must match the board's JetPack: here, 6.1 and 6.2.
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM ${BASE}
ARG EXTRA=jetpack6

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        python3-venv fonts-dejavu-core gstreamer1.0-tools \
        gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source,rw \
    python3 -m venv --system-site-packages /opt/actedge/env \
    && /opt/actedge/env/bin/pip install --no-cache-dir --upgrade pip \
    && /opt/actedge/env/bin/pip install --no-cache-dir "/source[${EXTRA}]"

# They cannot be imported here, since the driver is mounted only when a container starts.
RUN /opt/actedge/env/bin/python -c "from importlib.util import find_spec; \
assert find_spec('tensorrt') and find_spec('cv2'), 'the base image lacks TensorRT or OpenCV'"

RUN useradd --system --user-group --groups video --home-dir /var/lib/actedge actedge \
    && install -d -o actedge -g actedge /var/lib/actedge /var/cache/actedge

ENV PATH=/opt/actedge/env/bin:$PATH \
    ACTEDGE_CACHE=/var/cache/actedge \
    XDG_CACHE_HOME=/var/cache/actedge \
    XDG_STATE_HOME=/var/lib \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=all
USER actedge
WORKDIR /var/lib/actedge
ENTRYPOINT ["actedge"]
CMD ["run", "/opt/actedge/bundle", "--config", "/etc/actedge/site.toml"]

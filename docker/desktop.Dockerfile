# Unbuilt: nobody has run this file yet.
#   docker build -f docker/desktop.Dockerfile -t degman .
#   docker run --rm --gpus all --network host --ipc host -v degman:/data degman
# It runs on the CPU, or through torch on a GPU. TensorRT's pycuda needs a base with CUDA's compiler.
# For a small image that runs a bundle: --build-arg INSTALL="-r src/degman/requirements-runtime.txt"
FROM ros:jazzy-ros-base

COPY . /opt/degman/src/degman
ARG INSTALL=src/degman
RUN /opt/degman/src/degman/docker/install.sh $INSTALL

# Engines are built on first use, for the machine that runs them, and kept in the volume.
ENV DEGMAN_CACHE=/data/cache DEGMAN_MODELS=/data/models
ENTRYPOINT ["/opt/degman/src/degman/docker/entrypoint.sh"]
CMD ["ros2", "launch", "degman_ros", "monitor.launch.py"]

# Unbuilt: nobody has run this file yet. It is for JetPack 6.1 and 6.2.
#   degman build --no-engine --out degman-build     # on a workstation; copy the folder over
#   docker build -f docker/jetson.Dockerfile -t degman .
#   docker run --rm --runtime nvidia --network host --ipc host -v degman:/data \
#       -v "$PWD/degman-build:/bundle:ro" degman
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0

ENV ROS_DISTRO=humble PATH=/usr/local/cuda/bin:$PATH
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl g++ python3-dev python3-libnvinfer \
    && curl -fsSL -o /usr/share/keyrings/ros.gpg https://raw.githubusercontent.com/ros/rosdistro/master/ros.key \
    && echo "deb [signed-by=/usr/share/keyrings/ros.gpg] http://packages.ros.org/ros2/ubuntu jammy main" \
        > /etc/apt/sources.list.d/ros2.list \
    && apt-get update \
    && apt-get install -y --no-install-recommends ros-humble-ros-base python3-colcon-common-extensions python3-rosdep \
    && rosdep init

COPY . /opt/degman/src/degman
# No torch: the detector is a bundle. TensorRT is JetPack's.
RUN /opt/degman/src/degman/docker/install.sh -r src/degman/requirements-runtime.txt "numpy<2" pycuda

# Engines are built on first use, for the machine that runs them, and kept in the volume.
ENV DEGMAN_CACHE=/data/cache DEGMAN_MODELS=/data/models
ENTRYPOINT ["/opt/degman/src/degman/docker/entrypoint.sh"]
CMD ["ros2", "launch", "degman_ros", "monitor.launch.py", "detector:=/bundle"]

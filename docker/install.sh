#!/usr/bin/env bash
# Builds the workspace /opt/degman in an image that has ROS 2. Arguments go to `pip install`.
set -e
source "/opt/ros/$ROS_DISTRO/setup.bash"
cd /opt/degman

apt-get update
rosdep update --rosdistro "$ROS_DISTRO"
rosdep install --from-paths src --ignore-src --skip-keys rviz2 -y
rm -rf /var/lib/apt/lists/*

python3 -m venv --system-site-packages /opt/degman-venv
source /opt/degman-venv/bin/activate
pip install --no-cache-dir "$@"
pip install --no-cache-dir --no-deps src/degman
python -m colcon build

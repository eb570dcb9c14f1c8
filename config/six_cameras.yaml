# A vehicle with six cameras:  ros2 launch degman_ros monitor.launch.py config:=THIS_FILE
# `degman scan --config THIS_FILE` reads it too. monitor.yaml lists every parameter.
/**/degman:
  ros__parameters:
    cameras: [front, front_left, front_right, rear, rear_left, rear_right]

    # These hold for every camera whose block does not say otherwise.
    detector: yolo11n.pt
    classes: [person, bicycle, car, motorcycle, bus, truck]
    # odometry: /localization/kinematic_state
    # autoware: true

    # /degman/safe needs the three forward cameras, and under overload they are served first.
    front:
      # Without `image`, a camera reads <name>/image_raw in the node's namespace.
      # image: /sensing/camera/front/image_raw/compressed
      # Both come from `degman calibrate` on this camera's own footage.
      # calibration: /etc/degman/front.yaml
      # mask: /etc/degman/front-mask.png
      classes: [person, bicycle, car, motorcycle, bus, truck, traffic light, stop sign]
      # Less dirt is tolerated here.
      max_soiling: 0.03
    front_left:
      # Light rain on a corner camera should not stop the vehicle; an unsafe view still does.
      allow_degraded: true
    front_right:
      allow_degraded: true

    # A smear on these closes only their own gates, such as /degman/rear/safe. A planner can ask
    # for those before it reverses or changes lane.
    rear:
      required: false
      # Boxes five times a second. The gate still sees every frame.
      detect_rate: 5.0
      # For a camera that is mounted upside down:
      # rotate: 180
    rear_left:
      required: false
      detect_rate: 5.0
    rear_right:
      required: false
      detect_rate: 5.0

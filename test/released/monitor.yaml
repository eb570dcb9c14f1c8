# Every parameter of the degman node, at its default. Copy this file and pass it as config:=FILE.
# Those marked (live) can change while the node runs; the rest only while it is unconfigured.
/**/degman:
  ros__parameters:
    # Configure and activate without a lifecycle manager.
    autostart: true

    # --- Model ---
    # Ultralytics weights, by path or name. "none" runs the monitor and the gate alone.
    detector: yolo11n.pt
    # Weight files from `degman train`. "auto" takes the shipped ones that fit the detector.
    monitor: auto
    enhancer: auto
    # "auto" repairs only the frames that gain from it; or on, or off.
    enhance: auto
    # auto, tensorrt, openvino or torch; and auto, cpu, cuda or cuda:N.
    backend: auto
    device: auto
    # OpenVINO's threads; 0 takes every core.
    threads: 0
    # "auto" takes the device's fastest float type; or fp32, fp16, bf16, or int8...
    precision: auto
    # ...which is calibrated on this footage: a folder of images, a video or a bag.
    int8_data: ""
    # (live) Least confidence of a detection, and the overlap at which NMS drops the weaker box.
    confidence: 0.25
    iou: 0.7

    # --- Levels ---
    # A file from `degman calibrate`, for cameras that have none of their own.
    calibration: ""
    # (live) A degraded frame with less retention than this is unsafe.
    retention_floor: 0.5

    # --- Gate (all live) ---
    # It closes when bad_frames of the last window frames are bad...
    window: 5
    bad_frames: 3
    # ...or after this many seconds without a usable frame.
    timeout: 0.5
    # It reopens after `recovery` seconds with S_deg below release_ratio times the threshold.
    recovery: 1.0
    release_ratio: 0.85
    # Count the state "degraded" as safe.
    allow_degraded: false
    # Accept identical frames, as simulators send. A frozen camera then goes unnoticed.
    allow_repeats: false
    # Seconds that frames may fall behind their recent lag. This needs no synchronised clock.
    max_extra_lag: 0.5
    # Seconds that a stamp may be from the node's clock. Needs synchronised clocks; 0 is off.
    max_age: 0.0

    # --- The service ~/<camera>/calibrate (all live) ---
    calibration_frames: 200
    false_alarm_rate: 0.01
    calibration_folder: ~/.ros/degman

    # --- Cameras ---
    # Each name gets a gate, topics under ~/<name>/, and may have a block like the one below.
    # The list itself is fixed at start-up.
    cameras: [camera]
    # camera:
    #   # Its Image or CompressedImage topic; /<name>/image_raw if empty.
    #   image: ""
    #   # Its own file from `degman calibrate`.
    #   calibration: ""
    #   # "auto" matches the publisher; or reliable, or best_effort.
    #   reliability: auto
    #   # Bits that the sensor fills in a 16-bit word, such as 10 or 12.
    #   bit_depth: 16
    #   # Overrides the encoding that messages state.
    #   encoding: ""

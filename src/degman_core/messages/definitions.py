"""The wire formats that neither rosbags nor PyPI's ROS has, each package after those it needs."""

DEFINITIONS = {
    "vision_msgs": {
        "Point2D": "float64 x\nfloat64 y",
        "Pose2D": "Point2D position\nfloat64 theta",
        "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
        "ObjectHypothesis": "string class_id\nfloat64 score",
        "ObjectHypothesisWithPose": (
            "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose"
        ),
        "Detection2D": (
            "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\n"
            "string id"
        ),
        "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
    },
    "autoware_perception_msgs": {
        "ObjectClassification": "uint8 label\nfloat32 probability",
        "DetectedObjectKinematics": (
            "geometry_msgs/PoseWithCovariance pose_with_covariance\nbool has_position_covariance\n"
            "uint8 orientation_availability\n"
            "geometry_msgs/TwistWithCovariance twist_with_covariance\nbool has_twist\n"
            "bool has_twist_covariance"
        ),
        "Shape": "uint8 type\ngeometry_msgs/Polygon footprint\ngeometry_msgs/Vector3 dimensions",
        "DetectedObject": (
            "float32 existence_probability\nObjectClassification[] classification\n"
            "DetectedObjectKinematics kinematics\nShape shape"
        ),
    },
    "tier4_perception_msgs": {
        "Feature": "sensor_msgs/PointCloud2 cluster\nsensor_msgs/RegionOfInterest roi",
        "DetectedObjectWithFeature": (
            "autoware_perception_msgs/DetectedObject object\nFeature feature"
        ),
        "DetectedObjectsWithFeature": (
            "std_msgs/Header header\nDetectedObjectWithFeature[] feature_objects"
        ),
    },
}

"""Run by the system's Python: pickled message fields in, the real cv_bridge's pixels out."""

import pickle
import sys

from cv_bridge import CvBridge, CvBridgeError
from sensor_msgs.msg import Image

answers = []
for fields in pickle.load(sys.stdin.buffer):
    try:
        answers.append(CvBridge().imgmsg_to_cv2(Image(**fields), "bgr8").tobytes())
    except CvBridgeError:
        answers.append(None)
pickle.dump(answers, sys.stdout.buffer)

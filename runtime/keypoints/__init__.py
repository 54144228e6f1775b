"""Files of keypoints, which a skeleton model takes in place of video."""

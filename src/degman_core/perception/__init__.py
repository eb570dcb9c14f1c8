"""What one frame shows: detections, scores and a level."""

"""The chain that one tick goes through: detection, tracking, pose and skeleton actions."""

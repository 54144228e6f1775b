"""From keypoints to action scores: windows per person, 2s-AGCN's input, and score fusion."""

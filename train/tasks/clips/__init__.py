"""Training C3D on your classes: an SVM on its descriptors, or every layer."""

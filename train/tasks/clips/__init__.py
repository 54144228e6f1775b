"""Teaching C3D your classes: an SVM on its descriptors, or every layer."""

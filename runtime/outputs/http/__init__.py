"""The HTTP port: the preview page, metrics and the health check."""

"""Live runs against real RTSP servers on loopback: faults, overload and a soak."""

"""Events and status to an MQTT broker."""

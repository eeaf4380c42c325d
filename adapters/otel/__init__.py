"""OpenTelemetry spans and metrics, named as in the GenAI semantic conventions."""

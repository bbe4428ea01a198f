"""The JSON routes' paths, apart so that a client need not import the monitor."""

STATUS, EVENTS, RECORDING = "/api/v1/status", "/api/v1/events", "/api/v1/recording"

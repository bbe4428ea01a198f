"""The JSON routes' paths. They are apart so that the tool need not import the server."""

STATUS = "/api/v1/status"
EVENTS = "/api/v1/events"
RECORDING = "/api/v1/recording"

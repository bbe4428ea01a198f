"""Whether this process runs in a pod that may talk to the API server."""

import os

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def has_service_account() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and os.access(TOKEN, os.F_OK)

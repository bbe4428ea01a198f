"""Small tools that any package with I/O may use. They know nothing of devices or Kubernetes.

Other packages import:
- `errors`: the errors that users see without a traceback
- `text` and `tls`: reading text files, secrets and certificates
- `reload.Reloaded`: a file that is read again when it changes
- `service`: the base class of the agent's running parts, and their list of problems
- `tasks`, `clock` and `backoff`: threads, waiting, time, and pauses between retries
- `linear_regex`: regular expressions that users write
- `command` and `command_text`: running a site's command once, and what may be shown of it
- `processes`: starting a command, and ending it with all that it has started
- `logs` and `memory`: setting up the process's log and heap
"""

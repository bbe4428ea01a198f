"""Why a node's accelerators are not usable."""

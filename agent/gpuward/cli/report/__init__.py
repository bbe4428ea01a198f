"""An archive of evidence, for a ticket or an RMA."""

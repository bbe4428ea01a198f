"""`gpuward report`: an archive of evidence, for a support ticket or to return a card (an RMA)."""

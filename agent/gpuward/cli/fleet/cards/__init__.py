"""`gpuward fleet cards`: `overview` reads the cards' records, and `rendering` shows them."""

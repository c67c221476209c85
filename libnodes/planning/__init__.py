"""What a product means and which steps compute it, as plain data. Nothing here imports DaCe."""

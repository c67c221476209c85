"""Describes each family of work, and plans the steps of products, as plain data. Nothing here imports DaCe."""

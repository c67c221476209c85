"""The nodes: their operands, their rules for shapes and types, and their validation."""

"""Libraries, their expansions and environments, the defaults, and the choice among them."""

"""The program that is being parsed, and what every spelling is made of."""

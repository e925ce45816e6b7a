"""How the means move with a round's context: each element has a linear response, which leans on the others'."""

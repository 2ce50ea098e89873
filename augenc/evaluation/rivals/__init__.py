"""What a user would do without pre-training: the contract, how rivals are fed and scored, and the built-in ones."""

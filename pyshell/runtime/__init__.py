"""One Python process under a Storm host."""

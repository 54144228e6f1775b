"""From a recipe's table to the networks of an analysis, one module for each."""

"""From a recipe's tables to networks with the inputs and outputs that the runtime expects."""

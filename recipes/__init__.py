"""The built-in recipes, their label lists and the starter's weights."""

"""Lowering a recipe's stages to FP16 or INT8, within the whole chain's budget."""

"""Training each analysis, one module for each."""

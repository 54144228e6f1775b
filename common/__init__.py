"""What every folder needs: errors, safe writing, TOML, passwords and progress."""

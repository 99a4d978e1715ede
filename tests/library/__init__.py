"""Programs that check librdmafs and its Python module from outside."""

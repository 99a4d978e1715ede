"""Loads real models through a mount with the real loaders."""

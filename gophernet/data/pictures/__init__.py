"""Drawings and photos, made to look like the images that a model was trained on."""

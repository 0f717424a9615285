"""Classifiers, feature selection and model files. Nothing here knows any anatomy."""

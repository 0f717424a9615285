"""Stage 5: from the model's opinions, or a reader's marks, to the list of scored lesions."""

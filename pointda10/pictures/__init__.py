"""Pictures of data and of models."""

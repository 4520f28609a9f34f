"""The scikit-learn faces of the model, and their scores."""

"""The models behind scikit-learn's interface."""

"""Python that decides how a problem will run."""

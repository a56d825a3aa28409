"""Keep runs, versions and decisions in MLflow."""

"""Files for deployment, each reloaded and compared with its model."""

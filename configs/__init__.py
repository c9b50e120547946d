"""The shipped networks (.cfg) and recipes (.flags)."""

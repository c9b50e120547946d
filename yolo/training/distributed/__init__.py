"""Devices and hosts, and feeding them."""

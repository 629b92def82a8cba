"""Verification and audit: rules, policy and findings."""

"""Agents on a database: settings, decisions, outcomes and the audit trail."""

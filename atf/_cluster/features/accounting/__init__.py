"""Accounts, users, QOS and job records, and the database behind them."""

"""Altair charts. They name the datasets that they draw, and know nothing of SQL or pages."""

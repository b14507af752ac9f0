"""Render leaderboards as sentences, tables and figures."""

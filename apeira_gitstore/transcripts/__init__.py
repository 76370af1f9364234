"""Conversations that other programs wrote."""

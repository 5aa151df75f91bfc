"""Compares a run's answers with the good build's: how far apart are they, and where do they part?"""

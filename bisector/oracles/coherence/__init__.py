"""Finds the text that a model generated, and has it judged by what the endpoints show to be normal."""

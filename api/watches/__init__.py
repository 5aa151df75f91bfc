"""Watches: a job that is run again whenever a branch moves, or a new version is published.

`requests` checks what people ask, `manage` does it, `scheduler` starts the checks that are due, and `state` decides
what a check means.
"""

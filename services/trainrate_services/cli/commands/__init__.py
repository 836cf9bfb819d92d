"""A module for each command, holding its options as `command`.

Each imports what does its work only when it runs, so that `trainrate --help` stays fast.
"""

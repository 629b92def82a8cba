"""The public calls. They open paths and check arguments, so that the code below takes only checked ones.

Each imports its work when it is called, so that a command does not wait for the others.
"""

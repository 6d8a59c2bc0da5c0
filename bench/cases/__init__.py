"""The benchmark cases, a module for each area. Importing a module registers its cases.

The first line of a module's docstring heads its section of the page, and the rest opens it.
"""

"""Runs that follow other runs: a job's links, and the steps of workflows.

A workflow is a run whose call holds a canvas. So is a run that has replaced itself, which may be a step in
turn. Each such run has a row in `canvases`, and its graph (`model/graph.py`) is kept in `steps` and `joins`.
Whoever changes any of these first locks the canvas of the whole workflow, its root. Runs are locked before
that, so whoever holds it waits for no run: one that is held is left to beat.
"""

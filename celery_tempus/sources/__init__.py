"""Where jobs' definitions come from: code, `beat_schedule`, files and other schedulers.

declarations.py collects what a beat declares, and source.py writes one source's jobs to the store. files/ has
the file formats, and importers/ the one-time imports.
"""

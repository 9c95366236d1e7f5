"""Where jobs' definitions come from: code, `beat_schedule`, files and other schedulers."""

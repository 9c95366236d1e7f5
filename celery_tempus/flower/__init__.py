"""The Tempus tab in Flower, and the Tornado handler of the HTTP API. Both call `Admin`.

`attach` is the way in, `pages` lists the pages, and `hooks` has every patch of Flower.
"""

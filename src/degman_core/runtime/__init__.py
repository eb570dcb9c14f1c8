"""Running graphs: backends, their cache and checks, and box decoding. It needs no torch."""

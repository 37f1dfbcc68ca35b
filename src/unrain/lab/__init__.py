"""The research tools: ISP, rain synthesis, networks and training. They need the `lab` extra."""

"""The code that several data domains share."""

"""What interference has cost a site, and what placement would have saved, as a page."""

"""What placement has gained a site or would have, and what interference has cost it, as a page."""

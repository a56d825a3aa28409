"""Turn findings and figures into text, pages and messages."""

"""Say how new rows differ from known ones."""

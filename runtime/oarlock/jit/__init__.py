"""Programs called from eager code."""

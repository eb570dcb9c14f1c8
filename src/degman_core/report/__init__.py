"""What a run leaves behind: records, pictures, messages and bags."""

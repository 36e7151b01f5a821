"""Import a user's files: propose or extend a problem, plan the uploads, and carry them out."""

"""Problems, their datasets and uploads, and what their logs tell."""

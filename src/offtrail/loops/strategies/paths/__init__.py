"""From search to a policy: finding paths, starting episodes along them, and cloning what succeeds."""

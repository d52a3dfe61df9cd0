"""The `onednn-ep` command. It uses the provider only as a user can."""

"""The pull-request comment and the nightly issue."""

"""The Peterka daemon, its client and its command line."""

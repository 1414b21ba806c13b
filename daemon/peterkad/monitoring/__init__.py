"""What the daemon tells its operators: metrics, probes, logs and systemd."""

"""Work off the hot path: export, diagnostics, control, fits, design and decisions."""
